"""A tool's limits and breaker, as the ledger has them. An operator lacks the tool's code."""

from typing import Any

from ...infra.ledger import Row, decoded
from ...workers.for_ops import Bucket, BucketState, buckets_of, limits_in


def buckets_for(call: Row, policy: dict[str, Any] | None) -> tuple[Bucket, ...]:
    """Those that a call with this tool, tenant and principal draws on."""
    rules = limits_in(call["tool"], policy) if policy else ()
    return buckets_of(rules, decoded(call["tenant"]), decoded(call["principal"]))


def state_of(row: Row) -> BucketState:
    """With no permit kept for a starved worker, which is no concern of an operator's."""
    return BucketState(row["full_at"], row["shut_until"], row["failures"], running=row["running"])
