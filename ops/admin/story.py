"""What is told of one call: a line for a list, and its whole story."""

import math
from collections import defaultdict
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from ...contracts.bounds import MAX_DEPTH
from ...contracts.jsontext import deeper_than
from ...contracts.messages import Applied, Principal, Priority, Result
from ...contracts.results import stored_output
from ...contracts.sensitive.kept import SEARCHED, shown_output
from ...contracts.sensitive.redaction import MASK, Redactor
from ...infra.ledger import Row, decoded
from ...workers.for_ops import Redaction, State, answerable
from .cursors import cursor
from .views import Event, read_result, shown_call
from .waits import Wait


class CallSummary(BaseModel):
    id: str
    toolset: str
    tenant: str | None
    principal_id: str | None
    run_id: str | None
    tool: str
    tool_version: int | None
    key: str | None
    keys: list[str]
    effect: str | None
    state: State
    code: str | None
    applied: Applied | None
    """Whether a write has taken effect so far."""
    revision: int
    attempts: int
    admitted_at: datetime
    started_at: datetime | None
    """When a worker last took it up."""
    finished_at: datetime | None
    cursor: str


class Progress(BaseModel):
    """What its tool has last reported."""

    done: int | float | None
    total: int | float | None
    message: str


class Step(CallSummary):
    steps: list["Step"] = []
    """Its own, if it is a workflow too."""


class Story(CallSummary):
    parent: str | None
    """The id of the workflow that it is a step of."""
    steps: list[Step] = []
    steps_omitted: bool = False
    """The deepest of very many are left out."""
    principal: Principal | None
    arguments: Any
    original_arguments: Any
    """As they were first sent, if a replay has edited the call."""
    deadline: datetime | None
    not_before: datetime | None
    priority: Priority
    progress: Progress | None
    events: list[Event]
    events_omitted: int
    """So many older events are left out."""
    waits: list[Wait]
    result: Result | None
    """It has the output even where that was too large to send."""


def summary_of(row: Row) -> CallSummary:
    fields = dict(row) | {"principal_id": decoded(row["principal"])}
    fields["finished_at"] = row["died_at"] or row["finished_at"]  # if it was discarded later
    fields["keys"] = [] if row["key"] is None else [row["key"], *(row["further_keys"] or ())]
    fields["cursor"] = cursor(row["admitted_at"], row["position"].to_bytes(8) + row["call_hash"])
    if row["effect"] != "read" and not row["finished_at"]:
        fields["applied"] = (
            "unknown" if row["may_have_applied"] or row["state"] == "running" else "no"
        )
    return CallSummary.model_validate(fields | {"tool_version": row["version"] or None})


def story_of(row: Row, stored: list[Row], waits: list[Wait], redaction: Redaction) -> Story:
    """`stored` are its latest events, the newest first."""
    shown = shown_call(row, redaction)
    first = shown_call(row, redaction, "original") if row["original"] else shown
    redactors = [each for each in dict.fromkeys((shown.redactor, first.redactor)) if each]
    redactors = redactors and [Redactor.joined(redactors)]
    # An operator who typed the output could try guesses in it, and see which one is masked.
    masks = [] if any(each["kind"] == "resolved" for each in stored) else redactors
    result = _result(row["result"], row["output"], masks) if row["result"] else None
    if result:
        result.run_id = decoded(row["run_id"])
    events = [shown_event(each, redactors) for each in reversed(stored)]
    sent = answerable(row["record"])
    return Story(
        **vars(summary_of(row)),
        parent=sent.step_of.id if sent and sent.step_of else None,
        principal=shown.principal,
        arguments=shown.arguments,
        original_arguments=first.arguments if row["original"] else None,
        deadline=row["deadline"],
        not_before=sent.not_before if sent else None,
        priority=(sent.priority if sent else None) or "normal",
        progress=row["report"] and Progress.model_validate_json(row["report"]),
        events=_framed(row, events, result),
        events_omitted=stored[0]["total"] - len(stored) if stored else 0,
        waits=waits,
        result=result,
    )


def steps_of(call_hash: bytes, descendants: list[Row]) -> list[Step]:
    """As a tree, in the order in which they were asked for, and then the undos."""
    children = defaultdict[bytes, list[Step]](list)
    for row in sorted(descendants, key=_asked_at):
        children[row["parent"]].append(step := Step(**vars(summary_of(row))))
        step.steps = children[row["call_hash"]]
    return children[call_hash]


def _asked_at(step: Row) -> tuple[float, datetime]:
    name = step["id"].rpartition(b"/")[2]
    return int(name) if name.isdigit() else math.inf, step["admitted_at"]


def shown_event(row: Row, redactors: list[Redactor]) -> Event:
    event = Event(**row)
    if event.kind == "late_result":  # the one event that is stored with an output in it
        late = _result(row["detail"], None, redactors)
        # Release 0.1.0 left it to its reader to look for the secrets, which are sealed by now.
        if redactors and late.output is not None and not row["detail"].startswith(SEARCHED):
            late.output = MASK
        event.detail = late.model_dump_json(include={"status", "applied", "output", "error"})
    return event


def _result(text: bytes, kept_output: bytes | None, redactors: list[Redactor]) -> Result:
    result = read_result(text)
    if kept_output:
        result.output = stored_output(kept_output)
    if redactors and (shown := shown_output(text)):
        result.output = stored_output(shown)
    if deeper_than(result.output, MAX_DEPTH):
        result.output = "[nested too deeply to show]"
    for redactor in redactors:
        result.output = redactor.value(result.output)
    return result


def _framed(row: Row, events: list[Event], result: Result | None) -> list[Event]:
    """Add what only the row tells. A call that succeeds at once has no stored event."""

    def event(at: datetime, kind: str, detail: str = "") -> Event:
        counts = {"revision": row["revision"], "attempt": row["attempts"]}
        return Event(at=at, kind=kind, detail=detail, actor=None, **counts)

    admitted = event(row["admitted_at"], "admitted")
    admitted.revision = admitted.attempt = 0
    if row["state"] == "running":
        events = [
            *events,
            event(row["started_at"], "asking" if row["is_reconciling"] else "started"),
        ]
    elif result:
        at = row["died_at"] or row["finished_at"]
        events = [*events, event(at, "finished", row["code"] or result.status)]
    return [admitted, *sorted(events, key=lambda each: each.at)]
