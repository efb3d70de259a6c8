"""Options that several commands share."""

import re
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated

import typer

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_UNITS = re.compile(r"s(ecs?|econds?)?|m(ins?|inutes?)?|h(rs?|ours?)?|d(ays?)?|w(eeks?)?")


def moment(text: str) -> datetime:
    """A span back from now, or an ISO 8601 time. One with no zone is this machine's."""
    return _parsed(text.strip().lower().removesuffix(" ago"), -1).astimezone(UTC)


def later(text: str) -> datetime:
    """A span from now on, in seconds if it has no unit, or an ISO 8601 time with a zone."""
    text = text.strip().lower()
    time = _parsed(f"{text}s" if re.fullmatch(r"\d+(\.\d+)?", text) else text, 1)
    if time.tzinfo is None:
        raise typer.BadParameter(f"{text!r} has no time zone. End it with Z, or such as +01:00.")
    return time


def _parsed(text: str, sign: int) -> datetime:
    span = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", text)
    try:
        if span and _UNITS.fullmatch(span[2]):
            return datetime.now(UTC) + sign * timedelta(0, float(span[1]) * _SECONDS[span[2][0]])
        time = datetime.fromisoformat(
            re.sub(r"^(\d{4})[/.](\d\d)[/.](\d\d)", r"\1-\2-\3", text.upper())
        )
        time.astimezone(UTC)  # which fails at the ends of the calendar
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            f"{text!r} is no time. Write 30m, 2h or 7d, or a date with the year first, "
            "like 2030-01-31 or 2030-01-31T09:30Z."
        ) from None
    return time


class Priority(StrEnum):
    low = "low"
    normal = "normal"
    high = "high"


def _time(flag: str, help: str) -> object:
    return typer.Option(flag, parser=moment, metavar="TIME", help=help)


Id = Annotated[str, typer.Argument(help="The call's id.")]
Tool = Annotated[str | None, typer.Option("--tool", help="Only this tool's.")]
Toolset = Annotated[str | None, typer.Option("--toolset", help="Only this toolset's.")]
Tenant = Annotated[str | None, typer.Option("--tenant", help="Only this tenant's; '' is none.")]
Key = Annotated[str | None, typer.Option("--key", help="Only on this key.")]
Code = Annotated[str | None, typer.Option("--code", help="Only with this error code.")]
Since = Annotated[datetime | None, _time("--since", "From then on: 2h, or a date.")]
Until = Annotated[datetime | None, _time("--until", "Before then.")]
By = Annotated[str | None, typer.Option("--by", help="Who decides. Your user name unless given.")]
Create = Annotated[
    bool | None, typer.Option(help="Create missing topics and tables.", show_default="create")
]
Database = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="TOOLRAIL_DATABASE", help="Your own PostgreSQL database."),
]
