"""Options that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any

import typer

from ..filters import BadFilter, fields_of, read_time


def moment(text: str) -> datetime:
    """A span back from now, or an ISO 8601 time. One with no zone is this machine's."""
    return _parsed(text, -1).astimezone(UTC)


def later(text: str) -> datetime:
    """A span from now on, in seconds if it has no unit, or an ISO 8601 time with a zone."""
    time = _parsed(f"{text.strip()}s" if re.fullmatch(r"\s*\d+(\.\d+)?\s*", text) else text, 1)
    if time.tzinfo is None:
        raise typer.BadParameter(f"{text!r} has no time zone. End it with Z, or such as +01:00.")
    return time


def _parsed(text: str, sign: int) -> datetime:
    try:
        return read_time(text, sign)
    except BadFilter as error:
        raise typer.BadParameter(str(error)) from None


def filtered_by(kind: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command an option for each field of a filter. `where` has those that are set."""
    fields = fields_of(kind)

    def option(name: str, is_time: bool, help: str) -> inspect.Parameter:
        hint: Any = Annotated[str | None, typer.Option(help=help)]
        if is_time:
            hint = Annotated[datetime | None, _time(f"--{name}", f"{help} 2h, or a date.")]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint
        )

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def run(**given: Any) -> None:
            where = {name: value for name in fields if (value := given.pop(name)) is not None}
            command(where=where, **given)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "where"]
        options = [option(name, *about) for name, about in fields.items()]
        run.__signature__ = inspect.Signature([*own, *options])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in (*own, *options)}
        return run

    return decorate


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
