"""Calls and the fleet's state, laid out for a person."""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from ...contracts.jsontext import printable
from .progress import progress_text
from .terminal import print_table, say, some

if TYPE_CHECKING:
    from ..admin.status import FleetStatus
    from ..admin.story import CallSummary, Step, Story

MAX_VALUE_CHARS = 4000  # a screenful

_CHANGED = {"yes": "yes", "no": "no", "unknown": "unknown", None: "no, it is a read"}


def print_calls(calls: "list[CallSummary]") -> None:
    print_table(
        ("admitted", "id", "tool", "key", "principal", "state", "applied", "attempts"),
        (
            (
                _time(c.admitted_at),
                c.id,
                c.tool,
                some(c.keys),
                _who(c),
                _state(c),
                c.applied,
                c.attempts,
            )
            for c in calls
        ),
    )


def print_story(story: "Story") -> None:
    for label, text in _facts(story):
        if text:
            _line(f"{label:<10} {text}")
    for text in _tree(story.steps):
        _line(f"{'':<10} {text}")
    if story.steps_omitted:
        say("(the deepest steps are left out)")
    say("")
    if story.events_omitted:
        say(f"({story.events_omitted:,} older events are left out)")
    for event in story.events:
        attempt = f"attempt {event.attempt}: " if event.attempt else ""
        by = f" by {event.actor}" if event.actor else ""
        first, *rest = event.detail.rstrip().split("\n")
        detail = f" ({first})" if first and not rest else ""
        _line(f"{_time(event.at)}  {attempt}{event.kind}{by}{detail}")
        for line in (first, *rest) if rest else ():
            _line(f"    {line}")


def _tree(steps: "list[Step]", indent: str = "") -> Iterator[str]:
    for step in steps:
        is_last = step is steps[-1]
        yield f"{indent}{'└─' if is_last else '├─'} {step.id}  {step.tool}  {_state(step)}"
        yield from _tree(step.steps, indent + ("   " if is_last else "│  "))


def _facts(story: "Story") -> Iterator[tuple[str, str | None]]:
    version = f", version {story.tool_version}" if story.tool_version else ""
    roles = ", ".join(story.principal.roles) if story.principal else ""
    yield "call", story.id + (f", revision {story.revision}" if story.revision else "")
    yield "tool", f"{story.tool} of {story.toolset}{version}"
    yield from (("key", key) for key in story.keys)
    yield "asked by", (_who(story) or "no principal") + (f" ({roles})" if roles else "")
    yield "step of", story.parent
    yield "run", story.run_id
    yield "arguments", _arguments(story.arguments)
    if story.original_arguments not in (None, story.arguments):
        yield "originally", _arguments(story.original_arguments)
    yield "deadline", _time(story.deadline) if story.deadline else None
    yield "not before", _time(story.not_before) if story.not_before else None
    yield "priority", None if story.priority == "normal" else story.priority
    yield "state", _state(story)
    if progress := story.progress:
        yield "progress", progress_text(progress.done, progress.total, progress.message)
    for wait in story.waits:
        yield "waits", wait.message + (f" (until {_time(wait.until)})" if wait.until else "")
    yield "changed", _CHANGED[story.applied]
    if result := story.result:
        yield "same as", result.duplicate_of and f"{result.duplicate_of}, so it was not run itself"
        yield "cached", "the output is that of an earlier read" if result.cached else None
        if result.error:
            yield "error", result.error.message
        elif result.output_omitted and result.output is None:
            yield "output", "not kept"
        else:
            yield "output", _value(result.output)
    yield "steps", str(len(story.steps)) if story.steps else None


def print_status(fleet: "FleetStatus") -> None:
    print_table(
        ("toolset", "workers", "unread", "waiting", "running", "approvals", "dead letters"),
        (
            (
                each.name,
                sum(worker.alive and worker.toolset == each.name for worker in fleet.workers),
                "?" if each.unread is None else each.unread,
                *(each.waiting, each.running, each.awaiting_approval, each.dead_letters),
            )
            for each in fleet.toolsets
        ),
    )
    say("")
    for label, text in _news(fleet):
        _line(f"{label:<12} {text}")


def _news(fleet: "FleetStatus") -> Iterator[tuple[str, str]]:
    for worker in fleet.workers:
        doing = f"{worker.partitions} partitions" if worker.alive else "its lease has run out"
        yield "worker", f"{worker.toolset}: pid {worker.pid} on {worker.host}, {doing}"
    for each in fleet.toolsets:
        if each.unowned_partitions:
            yield "no worker", f"{each.name}: {each.unowned_partitions} partitions"
        if each.lost_records:
            yield "lost", f"{each.name}: Kafka deleted {each.lost_records:,} unread records"
        for label, count in (("delayed", each.delayed), ("deferred", each.deferred)):
            if count:
                yield label, f"{each.name}: {count:,}"
        if wait := each.oldest_wait:
            yield "oldest wait", f"{each.name}: {timedelta(seconds=int(wait.seconds))}, {wait.id}"
    for hot in fleet.hot_keys:
        held = ", held by a dead letter" if hot.held else ""
        yield "hot key", f"{hot.toolset}: {hot.calls:,} on {hot.key}{held}"
    for limit in fleet.limits:
        if limit.shut_until:
            yield "shut limit", f"{limit.name}, until {_time(limit.shut_until)}"
    for breaker in fleet.open_breakers:
        yield "open breaker", f"{breaker.tool}, next probe from {_time(breaker.probe_at)}"
    for pause in fleet.pauses:
        yield "paused", f"{pause.tool or pause.toolset}, since {_time(pause.since)}"


def _line(text: str) -> None:
    """A line break in a user's text could pass for another line of the report."""
    say(printable(text))


def _who(call: "CallSummary") -> str:
    return " of ".join(
        filter(None, (call.principal_id or (call.tenant and "someone"), call.tenant))
    )


def _state(call: "CallSummary") -> str:
    return f"{call.state}: {call.code or 'ok'}" if call.finished_at else call.state


def _time(at: datetime) -> str:
    return f"{at:%F %TZ}"


def _arguments(value: Any) -> str:
    """A model's raw text is shown as it was written."""
    return _cut(value) if value and isinstance(value, str) else _value(value)


def _value(value: Any) -> str:
    return _cut(json.dumps(value, ensure_ascii=False))


def _cut(text: str) -> str:
    more = f"... ({len(text):,} characters; --json has them all)"
    return text if len(text) <= MAX_VALUE_CHARS else text[:MAX_VALUE_CHARS] + more
