"""`toolrail dlq`: reading dead letters, and closing them by hand."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic_core import from_json

from ....contracts.jsontext import dumps, printable
from ....infra.errors import ToolrailError
from ...filters import LetterFilter
from ..options import By, Id, Tenant, Toolset, filtered_by
from ..terminal import JsonFlag, print_json, print_table, say, some, tell
from ..using import with_admin
from .replay import replay

if TYPE_CHECKING:
    from ...admin import Admin
    from ...admin.letters import Letter

app = typer.Typer(help="See, replay and settle dead letters.", no_args_is_help=True)
app.command()(replay)

TABLE_ROWS = 2000  # a table is drawn whole, so a long list is drawn as several
_SUMMED = ("tool", "code", "letters", "may have applied", "overtaken", "first", "last")


@app.command()
@filtered_by(LetterFilter)
def summary(where: LetterFilter, json: JsonFlag = False) -> None:
    """Count the open dead letters by tool and cause."""
    causes = with_admin(lambda admin: admin.dead_letter_summary(**where))
    if json:
        print_json(causes)
    elif not causes:
        tell("There are no open dead letters.")
    else:
        print_table(
            (*_SUMMED, "cause", "example"),
            (
                (
                    *(e.tool, e.code, e.count, e.unknown, e.overtaken),
                    *(f"{e.first_at:%F %TZ}", f"{e.last_at:%F %TZ}"),
                    *(e.cause, f"{e.example_id}: {e.example_message}"),
                )
                for e in causes
            ),
        )


@app.command("list")
@filtered_by(LetterFilter)
def list_letters(where: LetterFilter, json: JsonFlag = False) -> None:
    """List the open dead letters, oldest first."""
    rows: list[tuple[object, ...]] = []

    def flush() -> None:
        print_table(("id", "tool", "key", "code", "applied", "attempts", "died", "note"), rows)
        rows.clear()

    def show(number: int, e: "Letter") -> None:
        if json:
            print("," if number else "[", e.model_dump_json(ensure_ascii=True), sep="", end="")
            return
        died = f"{e.finished_at:%F %TZ}"
        note = "redone" if e.redone else "overtaken" if e.overtaken else None
        rows.append((e.id, e.tool, some(e.keys), e.error.code, e.applied, e.attempts, died, note))
        if len(rows) == TABLE_ROWS:
            flush()

    count = _each(show, where)
    if json:
        print("]" if count else "[]")
    elif rows:
        flush()
    elif not count:
        tell("No open dead letter matches.")


@app.command()
@filtered_by(LetterFilter)
def export(
    where: LetterFilter, json: Annotated[bool, typer.Option("--json", hidden=True)] = True
) -> None:
    """Write the open dead letters to stdout, as JSON Lines."""
    _each(lambda _, letter: print(letter.model_dump_json(ensure_ascii=True)), where)


@app.command()
def show(id: Id, toolset: Toolset = None, tenant: Tenant = None, json: JsonFlag = False) -> None:
    """Show a dead letter's arguments, and what became of each attempt."""
    letter = with_admin(lambda admin: admin.dead_letter(id, toolset=toolset, tenant=tenant))
    if json:
        print_json(letter)
        return
    fields = letter.model_dump(
        include={"id", "toolset", "tenant", "tool", "key", "applied", "attempts", "record"}
    )
    fields["key"] = ", ".join(letter.keys) or None
    fields["principal"] = letter.principal and letter.principal.id
    fields["arguments"] = dumps(letter.arguments, ensure_ascii=False)
    fields["error"] = f"{letter.error.code}: {letter.error.message}"
    fields["holds"] = (
        "its key, until it is replayed, resolved or discarded" if letter.holds_key else None
    )
    if letter.overtaken:
        fields["overtaken"] = "by an equal call" if letter.redone else "by a later write on its key"
    for name, value in fields.items():
        if value is not None:
            say(printable(f"{name:<10}{value}"))
    for event in letter.events or ():
        by = f" by {event.actor}" if event.actor else ""
        say(printable(f"{event.at:%F %TZ}  attempt {event.attempt}: {event.kind}{by}"))
        if event.detail:
            say("    " + event.detail.rstrip().replace("\n", "\n    "))


@app.command()
def resolve(
    id: Id,
    applied: Annotated[
        bool,
        typer.Option(
            "--applied/--not-applied",
            help="Whether it took effect. Either way, it never runs again.",
        ),
    ],
    output: Annotated[str | None, typer.Option(help="What it gave, as JSON.")] = None,
    by: By = None,
    toolset: Toolset = None,
    tenant: Tenant = None,
) -> None:
    """Settle a dead letter by what you have found out. Its senders get a new result."""
    try:
        value = None if output is None else from_json(output, allow_inf_nan=False)
    except ValueError as error:
        raise ToolrailError(f"--output is not JSON ({error}). Put text in double quotes.") from None
    with_admin(
        lambda admin: admin.resolve(
            id, applied=applied, output=value, by=by, toolset=toolset, tenant=tenant
        )
    )
    tell(f"Resolved {id!r} as {'ok' if applied else 'cancelled'}.")
    if not applied:
        tell("It will not run again. If the work is still wanted, send it under a new id.")


@app.command()
def discard(
    id: Id,
    reason: Annotated[str, typer.Option(help="For its story.")] = "",
    by: By = None,
    toolset: Toolset = None,
    tenant: Tenant = None,
) -> None:
    """Close a dead letter, and tell nobody."""
    with_admin(
        lambda admin: admin.discard(id, reason=reason, by=by, toolset=toolset, tenant=tenant)
    )
    tell(f"Discarded {id!r}.")


def _each(show: Callable[[int, "Letter"], None], where: LetterFilter) -> int:
    async def walk(admin: "Admin") -> int:
        count = 0
        async for letter in admin.dead_letters(**where):
            show(count, letter)
            count += 1
        return count

    return with_admin(walk)
