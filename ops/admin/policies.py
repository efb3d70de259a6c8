"""A tool's limits and breaker, as the ledger has them. An operator lacks the tool's code."""

from dataclasses import fields
from typing import Any, TypeVar

from ...infra.ledger import Row
from ...tools import Breaker, Limit
from ...workers.buckets import Bucket, Level
from ...workers.entry import decoded

Rule = TypeVar("Rule", Limit, Breaker)


def buckets_of(call: Row, policy: dict[str, Any] | None) -> list[Bucket]:
    """Those that a call with this tool, tenant and principal draws on."""
    if not policy:
        return []
    who = decoded(call["tenant"]), decoded(call["principal"])
    limits = [_rule(Limit, each) for each in policy["limits"]]
    found = [Bucket(f"limit {each.name}", each.scope(*who), each) for each in limits]
    if policy["breaker"]:
        found.append(Bucket(f"breaker {call['tool']}", (), _rule(Breaker, policy["breaker"])))
    return found


def _rule(kind: type[Rule], stored: dict[str, Any]) -> Rule:
    """Without the options that a later release has added."""
    return kind(**{each.name: stored[each.name] for each in fields(kind) if each.name in stored})


def level_of(bucket: Bucket, row: Row) -> Level:
    columns = "full_at", "shut_until", "failures", "running"
    return Level(rule=bucket.rule, **{name: row[name] for name in columns})
