"""What picks calls and dead letters. `Admin`, the commands, routes and pages read this."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypedDict, get_args

from ..infra.errors import ToolrailError

STATES = (
    "incoming",
    "delayed",
    "waiting",
    "running",
    "deferred",
    "awaiting",
    "done",
    "dead",
    "held",
)
OUTCOMES = ("ok", "failed", "stopped")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_UNITS = re.compile(r"s(ecs?|econds?)?|m(ins?|inutes?)?|h(rs?|ours?)?|d(ays?)?|w(eeks?)?")


class BadFilter(ToolrailError):
    pass


class _Shared(TypedDict, total=False):
    """Every field that is given must match."""

    toolset: Annotated[str | None, "Only this toolset's."]
    tool: Annotated[str | None, "Only this tool's."]
    code: Annotated[str | None, "Only with this error code."]
    key: Annotated[str | None, "Only on this key."]
    tenant: Annotated[str | None, "Only this tenant's; '' is none."]
    since: Annotated[datetime | None, "From then on: a call's admission, or a letter's death."]
    until: Annotated[datetime | None, "Before then."]


class LetterFilter(_Shared, total=False):
    cause: Annotated[str | None, "Only with this cause, as the summary names it."]


class CallFilter(_Shared, total=False):
    state: Annotated[str | None, f"One or several of {','.join(STATES)}. dead includes held."]
    outcome: Annotated[str | None, "ok, failed (even if replayed since) or stopped (by a person)."]
    principal: Annotated[str | None, "Only this principal's."]
    run_id: Annotated[str | None, "Only this run's."]


def fields_of(kind: Any) -> dict[str, tuple[bool, str]]:
    """For each field, whether it is a time, and what it means."""
    hints = {name: get_args(hint) for name, hint in kind.__annotations__.items()}
    return {name: (datetime in get_args(type), help) for name, (type, help) in hints.items()}


def read_time(text: str, sign: int = -1) -> datetime:
    """A span such as 2h, back from now or on from it, or an ISO 8601 time."""
    text = text.strip().lower()
    span = re.fullmatch(
        r"(\d+(?:\.\d+)?) ?([a-z]+)", text.removesuffix(" ago") if sign < 0 else text
    )
    try:
        if span and _UNITS.fullmatch(span[2]):
            return datetime.now(UTC) + sign * timedelta(0, float(span[1]) * _SECONDS[span[2][0]])
        time = datetime.fromisoformat(
            re.sub(r"^(\d{4})[/.](\d\d)[/.](\d\d)", r"\1-\2-\3", text.upper())
        )
        time.astimezone(UTC)  # which fails at the ends of the calendar
    except (ValueError, OverflowError):
        raise BadFilter(
            f"{text!r} is no time. Write 30m, 2h or 7d, or a date with the year first, "
            "like 2030-01-31 or 2030-01-31T09:30Z."
        ) from None
    return time
