"""Why an unfinished call waits, as far as the ledger shows."""

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from ...infra.ledger import Db, Ledger, Row
from ...infra.ledger.times import LAST
from ...workers.door import BreakerRule, Bucket
from .policies import buckets_for, state_of

Reason = Literal[
    "behind",
    "lost_attempt",
    "limit",
    "breaker",
    "pause",
    "backoff",
    "approval",
    "no_worker",
    "no_version",
    "cancel",
    "turn",
]

_STATES = {"held": "a dead letter that holds the key until an operator decides"}


class Wait(BaseModel):
    reason: Reason
    message: str
    name: str | None = None
    """The id of the call ahead, the limit, the tool or toolset, or the approval's autonomy."""
    until: datetime | None = None
    """When this reason ends at the earliest, or when an approval expires."""


async def waits_of(ledger: Ledger, db: Db, call: Row, shared: tuple[str, ...]) -> list[Wait]:
    """Nothing is told of a call that differs from this one in a `shared` column."""
    columns = ("call_hash", "toolset", "partition", "tool", "version", "worker")
    (around,) = await db.fetch(ledger.sql.surroundings, *(call[each] for each in columns))
    waits = list(_own(call, around))
    if call["state"] == "running":
        return waits
    waits += _fleet(call, around)
    if call["state"] == "waiting":
        place = (call[each] for each in ("toolset", "partition", "lane", "position"))
        ahead = await db.fetchrow(ledger.sql.first_in_the_way, *place, call["effect"] == "read")
        if ahead:
            waits.insert(0, _behind(call, ahead, shared))
        whose = (call[each] for each in ("toolset", "lane", "call_hash"))
        if until := await db.fetchval(ledger.sql.lost_on_lane, *whose):
            message = "A worker was lost during a write on its key, and may be running that still."
            waits.append(Wait(reason="lost_attempt", message=message, until=until))
        wanted = buckets_for(call, policy := json.loads(around["policy"] or "null"))
        buckets = {each.id(ledger.namespace): each for each in wanted}
        for state in await db.fetch(ledger.sql.read_buckets, list(buckets)):
            waits += _throttle(buckets[state["id"]], state, policy)
    message = "Nothing in the ledger holds it back. It waits for its turn on a worker."
    return waits or [Wait(reason="turn", message=message)]


def _own(call: Row, around: Row) -> Iterator[Wait]:
    state = call["state"]
    if call["cancelled"]:
        yield Wait(reason="cancel", message="It was cancelled, and a worker has yet to end it.")
    if state == "running" and not around["runner_lives"]:
        message = "Its worker's lease has run out. Another worker must end the attempt."
        yield Wait(reason="no_worker", message=message)
    if state == "waiting" and call["ready_at"] and call["ready_at"] > around["now"]:
        message = f"It backs off after attempt {call['attempts']}."
        yield Wait(reason="backoff", message=message, until=call["ready_at"])
    if state == "awaiting" and around["request"] and not call["cancelled"]:
        request = json.loads(around["request"])
        who = "Someone other than the caller" if request["autonomy"] == "escalate" else "Someone"
        message = f"{who} must approve: {request['preview']}"
        until = call["due_at"]
        yield Wait(reason="approval", message=message, name=request["autonomy"], until=until)


def _fleet(call: Row, around: Row) -> Iterator[Wait]:
    toolset, tool, version = call["toolset"], call["tool"], call["version"]
    for paused in around["paused"]:
        message = f"The tool {tool} is paused." if paused else f"The toolset {toolset} is paused."
        yield Wait(reason="pause", message=message, name=paused or toolset)
    wanted, pinned = f"{tool}@{version}", version and call["state"] != "incoming"
    if not around["has_workers"]:
        yield Wait(reason="no_worker", message=f"{toolset} has no live worker.", name=toolset)
    elif pinned and wanted not in around["offered"]:
        message = f"No live worker has version {version} of {tool}."
        yield Wait(reason="no_version", message=message, name=tool)
    elif around["owner_offers"] is None:
        message = f"No live worker owns its partition, number {call['partition']}."
        yield Wait(reason="no_worker", message=message, name=toolset)
    elif pinned and wanted not in around["owner_offers"]:
        message = f"The worker that owns its partition lacks version {version} of {tool}."
        yield Wait(reason="no_version", message=message, name=tool)


def _behind(call: Row, ahead: Row, shared: tuple[str, ...]) -> Wait:
    if any(ahead[each] != call[each] for each in shared):
        return Wait(reason="behind", message="It is behind an earlier call on its key.")
    id, state = ahead["id"].decode(), _STATES.get(ahead["state"], ahead["state"])
    message = f"It is behind {id} ({ahead['tool']}), which is {state}."
    if ahead["ahead"] > 1 and not shared:
        message += f" {ahead['ahead']:,} calls are ahead of it on its key."
    return Wait(reason="behind", message=message, name=id)


def _throttle(bucket: Bucket, row: Row, policy: dict[str, Any]) -> Iterator[Wait]:
    rule, state, now = bucket.rule, state_of(row), row["now"]
    at = state.earliest(rule, now, worker=0)
    until = datetime.fromtimestamp(at, UTC) if now < at < LAST.timestamp() else None
    if isinstance(rule, BreakerRule):
        if state.is_tripped(rule):
            message = f"The breaker of {rule.name} is open, and lets only probes through."
            yield Wait(reason="breaker", message=message, name=rule.name, until=until)
    elif at > now:
        if at == math.inf:
            why = f"allows {rule.concurrency} at once, and {state.running} run"
        elif at == state.shut_until:
            why = "is shut, because a tool asked to be tried later"
        else:
            rate = next(each["rate"] for each in policy["limits"] if each["name"] == rule.name)
            why = f"allows {rate}, and is used up"
        message = f"The limit {rule.name} {why}."
        yield Wait(reason="limit", message=message, name=rule.name, until=until)
