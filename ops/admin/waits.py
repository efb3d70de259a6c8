"""Why an unfinished call waits, as far as the ledger shows."""

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from ...contracts.records import earlier_calls, identify
from ...infra.ledger import Db, Ledger, Row, decoded
from ...infra.ledger.times import LAST
from ...workers.for_ops import BreakerRule, Bucket, answerable
from .policies import buckets_for, state_of

Reason = Literal[
    "behind",
    "after",
    "lost_attempt",
    "limit",
    "breaker",
    "pause",
    "backoff",
    "approval",
    "delay",
    "deferred",
    "step",
    "sleep",
    "reconcile",
    "priority",
    "no_worker",
    "no_version",
    "cancel",
    "turn",
]

MAX_NAMED_STEPS = 10

_STATES = {"held": "a dead letter that holds the key until an operator decides"}


class Wait(BaseModel):
    reason: Reason
    message: str
    name: str | None = None
    """The id of the call ahead, the limit, the tool or toolset, or the approval's autonomy."""
    key: str | None = None
    """The key on which it is behind another call, or a lost attempt."""
    until: datetime | None = None
    """When this reason ends at the earliest, or when an approval or a deferral expires."""
    resume: dict[str, str] | None = None
    """The arguments with which `Admin.resume` ends this reason."""


async def waits_of(ledger: Ledger, db: Db, call: Row, shared: tuple[str, ...]) -> list[Wait]:
    """Nothing is told of a call that differs from this one in a `shared` column."""
    columns = ("call_hash", "toolset", "partition", "tool", "version", "worker")
    (around,) = await db.fetch(ledger.sql.surroundings, *(call[each] for each in columns))
    if call["effect"] == "workflow" and call["state"] in ("running", "deferred"):
        if steps := await db.fetch(ledger.sql.open_steps, call["call_hash"], MAX_NAMED_STEPS):
            return list(map(_for_step, steps))
        if call["state"] == "deferred" and call["due_at"] > around["now"]:
            message = "It sleeps, or its next step is on its way through Kafka."
            return [Wait(reason="sleep", message=message, until=call["due_at"])]
    waits = list(_own(call, around))
    if call["state"] == "running" or (waits and waits[-1].reason in ("delay", "deferred")):
        return waits
    waits += _fleet(call, around)
    if call["state"] == "incoming":
        missing = await db.fetch(ledger.sql.not_yet_placed, call["call_hash"])
        waits[:0] = _after(call, {each for (each,) in missing}, shared)
    if call["state"] == "waiting":
        in_the_way = await db.fetch(ledger.sql.first_in_the_way, call["call_hash"])
        waits[:0] = (_behind(call, ahead, shared) for ahead in in_the_way)
        for key, until in await db.fetch(ledger.sql.lost_on_lanes, call["call_hash"]):
            key = decoded(key)
            message = f"A worker was lost during a write on {key}, and may be running that still."
            waits.append(Wait(reason="lost_attempt", message=message, key=key, until=until))
        wanted = buckets_for(call, policy := json.loads(around["policy"] or "null"))
        buckets = {each.id(ledger.namespace): each for each in wanted}
        for state in await db.fetch(ledger.sql.read_buckets, list(buckets)):
            waits += _throttle(buckets[state["id"]], state, policy)
        if around["priority"] is not None and around["priority"] < 0:
            message = "Its priority is low, so other calls go first for slots and limits."
            waits.append(Wait(reason="priority", message=message, name="low"))
    message = "Nothing in the ledger holds it back. It waits for its turn on a worker."
    return waits or [Wait(reason="turn", message=message)]


def _for_step(step: Row) -> Wait:
    id, is_letter = step["id"].decode(), step["state"] in ("dead", "held")
    state = "a dead letter. Resolve it, or replay it" if is_letter else step["state"]
    message = f"It waits for its step {id} ({step['tool']}), which is {state}."
    return Wait(reason="step", message=message, name=id)


def _own(call: Row, around: Row) -> Iterator[Wait]:
    state = call["state"]
    if call["is_completed"]:
        yield Wait(
            reason="turn", message="Its completion has come, and a worker has yet to end it."
        )
        return
    if call["cancelled"]:
        message = "It was cancelled, and a worker has yet to end it."
        if state == "deferred" or call["is_reconciling"]:
            message = "It was cancelled, but its outcome must be known before it can end."
        yield Wait(reason="cancel", message=message)
    if state == "delayed" and call["due_at"] > around["now"]:
        message = "It is delayed, and holds no key until it is due."
        yield Wait(reason="delay", message=message, until=call["due_at"])
    if state == "deferred" and call["due_at"] > around["now"]:
        message = "Its tool has deferred it. It keeps its keys until it is completed."
        yield Wait(reason="deferred", message=message, until=call["due_at"])
    if call["is_reconciling"]:
        message = "Its outcome is unknown. It keeps its keys while its provider is asked."
        is_later = call["ready_at"] and call["ready_at"] > around["now"]
        yield Wait(
            reason="reconcile", message=message, until=call["ready_at"] if is_later else None
        )
    if state == "running" and not around["runner_lives"]:
        message = "Its worker's lease has run out. Another worker must end the attempt."
        yield Wait(reason="no_worker", message=message)
    backs_off = call["ready_at"] and call["ready_at"] > around["now"] and not call["is_reconciling"]
    if state == "waiting" and backs_off:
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
        resume = {"tool": tool} if paused else {"toolset": toolset}
        yield Wait(reason="pause", message=message, name=paused or toolset, resume=resume)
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


def _after(call: Row, missing: set[bytes], shared: tuple[str, ...]) -> list[Wait]:
    if not missing:
        return []
    if call["revision"]:
        message = "It is replayed after an earlier letter that shares a key with it."
        return [Wait(reason="after", message=message)]
    if shared:  # a gateway also names the calls of its other callers
        message = "It follows an earlier call, which has no place in its lanes yet."
        return [Wait(reason="after", message=message)]
    sent = answerable(call["record"])
    return [
        Wait(
            reason="after",
            message=f"It follows {id}, which has no place in its lanes yet.",
            name=id,
        )
        for tenant, id in (earlier_calls(sent) if sent else ())
        if identify(call["toolset"], tenant, id) in missing
    ]


def _behind(call: Row, ahead: Row, shared: tuple[str, ...]) -> Wait:
    key = decoded(ahead["key"])
    if any(ahead[each] != call[each] for each in shared):
        return Wait(reason="behind", message=f"It is behind an earlier call on {key}.", key=key)
    id, state = ahead["id"].decode(), _STATES.get(ahead["state"], ahead["state"])
    message = f"On {key} it is behind {id} ({ahead['tool']}), which is {state}."
    if ahead["ahead"] > 1 and not shared:
        message += f" {ahead['ahead']:,} calls are ahead of it on that key."
    return Wait(reason="behind", message=message, name=id, key=key)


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
        resume = {"name": rule.name} if at == state.shut_until else None
        yield Wait(reason="limit", message=message, name=rule.name, until=until, resume=resume)
