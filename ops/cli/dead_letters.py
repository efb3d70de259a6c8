"""`toolrail dlq`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ...contracts.jsontext import printable
from ...infra.errors import ToolrailError
from .terminal import JsonFlag, print_json, print_table, say, tell
from .using import with_admin

if TYPE_CHECKING:
    from ..admin import Admin
    from ..admin.letters import Filter, Letter
    from ..admin.replay import Replay

app = typer.Typer(help="See and replay dead letters.", no_args_is_help=True)

Tool = Annotated[str | None, typer.Option("--tool", help="Only this tool's.")]
Toolset = Annotated[str | None, typer.Option("--toolset", help="Only this toolset's.")]
Tenant = Annotated[str | None, typer.Option("--tenant", help="Only this tenant's.")]


@app.command("list")
def list_letters(tool: Tool = None, json: JsonFlag = False) -> None:
    """List the open dead letters, oldest first."""

    async def fetch(admin: "Admin") -> list["Letter"]:
        return [letter async for letter in admin.dead_letters(tool=tool)]

    letters = with_admin(fetch)
    if json:
        print_json(letters)
    elif not letters:
        tell("There are no open dead letters.")
    else:
        print_table(
            ("id", "tool", "key", "code", "applied", "attempts", "died"),
            (
                (
                    e.id,
                    e.tool,
                    e.key,
                    e.error.code,
                    e.applied,
                    e.attempts,
                    f"{e.finished_at:%F %TZ}",
                )
                for e in letters
            ),
        )


@app.command()
def show(id: str, toolset: Toolset = None, tenant: Tenant = None, json: JsonFlag = False) -> None:
    """Show a dead letter's record, and what became of each attempt."""
    letter = with_admin(lambda admin: admin.dead_letter(id, toolset=toolset, tenant=tenant))
    if json:
        print_json(letter)
        return
    for name in ("id", "toolset", "tenant", "tool", "key", "applied", "attempts", "record"):
        if (value := getattr(letter, name)) is not None:
            say(printable(f"{name:<9}{value}"))
    say(printable(f"error    {letter.error.code}: {letter.error.message}"))
    for event in letter.events or ():
        say(printable(f"{event.at:%F %TZ}  attempt {event.attempt}: {event.kind}"))
        say("    " + event.detail.rstrip().replace("\n", "\n    "))


@app.command()
def replay(
    tool: Tool = None,
    include_unknown: Annotated[
        bool, typer.Option("--include-unknown", help="Also writes that may have taken effect.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")] = False,
    json: JsonFlag = False,
) -> None:
    """Run dead letters again, in their order on each key."""
    where: Filter = {"tool": tool}
    if not yes and (count := _replay(where, include_unknown, dry_run=True).replayed):
        if not sys.stdin.isatty():
            raise ToolrailError(f"{count:,} dead letters would be replayed. Pass --yes to do it.")
        typer.confirm(f"Replay {count:,} dead letters?", abort=True, err=True)
        yes = True
    report = _replay(where, include_unknown, dry_run=not yes)
    if json:
        print_json(report)
    else:
        say(f"Replayed {report.replayed:,}.")
    if report.skipped_unknown:
        tell(f"Left {report.skipped_unknown:,} that may have taken effect: see --include-unknown.")
    if report.skipped_expired:
        tell(f"Left {report.skipped_expired:,} whose deadline has passed.")


def _replay(where: "Filter", include_unknown: bool, *, dry_run: bool) -> "Replay":
    return with_admin(
        lambda admin: admin.replay(include_unknown=include_unknown, dry_run=dry_run, **where)
    )
