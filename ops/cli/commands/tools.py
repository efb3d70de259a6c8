"""`toolrail tools`."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from ....contracts.messages import CatalogEntry, ToolSpec
from ....infra.errors import ToolrailError
from ..target import Target, load_toolset
from ..terminal import JsonFlag, print_json, print_table, some, tell
from ..using import with_admin

if TYPE_CHECKING:
    from ....contracts.versions.changes import Change

app = typer.Typer(
    help="List the tools that workers offer, and check their definitions.", no_args_is_help=True
)


@app.command("list")
def list_tools(json: JsonFlag = False) -> None:
    """List the catalog. An argument with a ? is optional, and --json has the schemas."""
    entries = asyncio.run(_catalog())
    if json:
        print_json(entries)
        return
    print_table(
        ("tool", "version", "toolset", "effect", "key", "arguments"),
        ((e.name, e.version, e.toolset, e.effect, some(e.keys), _arguments(e)) for e in entries),
    )


@app.command()
def diff(target: Target, json: JsonFlag = False) -> None:
    """Compare code with the live catalog. Exit with 1 if a change would break callers."""
    from ....contracts.versions.changes import changes

    toolset = load_toolset(target)
    code = [tool.spec for tool in toolset.versions.values()]
    live = asyncio.run(_catalog())
    found = changes(toolset.name, live, code)
    mine = [(entry.name, entry.version) for entry in live if entry.toolset == toolset.name]
    if leaving := [f"{name}@{v}" for name, v in mine if (name, v) not in toolset.versions]:
        found += _stranded(toolset.name, leaving)
    if json:
        print_json(found)
    elif found:
        print_table(
            ("tool", "version", "verdict", "change"),
            ((c.tool, c.version, "breaking" if c.breaking else "ok", c.message) for c in found),
        )
    else:
        tell("The code and the catalog agree.")
    if broken := sorted({change.tool for change in found if change.breaking}):
        tell(
            f"This would break calls of {', '.join(broken)}. Keep each live version as it is, "
            "and declare the change beside it with a new version=."
        )
        raise typer.Exit(1)


@app.command()
def check(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[MODULE:TOOLSET]", help="Without it, the live catalog."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Find what would mislead a model, or be refused by its provider. Exit with 1 if any."""
    from ...measure.check import check_tools

    specs: Sequence[ToolSpec]
    if target is None:
        specs = asyncio.run(_catalog())
    else:
        specs = [tool.spec for tool in load_toolset(target).versions.values()]
    if not specs:
        raise ToolrailError("There are no tools to check. Start a worker, or name a toolset.")
    found = check_tools(specs)
    if json:
        print_json(found)
    elif found:
        print_table(
            ("tool", "parameter", "rule", "problem", "fix"),
            ((f.tool, f.parameter, f.rule, f.problem, f.fix) for f in found),
        )
    else:
        tell("Nothing to fix.")
    if found:
        raise typer.Exit(1)


def _stranded(toolset: str, versions: list[str]) -> list["Change"]:
    try:
        return with_admin(lambda admin: admin._stranded(toolset, versions))
    except ToolrailError as error:  # a build machine may have only Kafka
        tell(f"The calls that need {', '.join(versions)} were not looked for. {error}")
        return []


async def _catalog() -> list[CatalogEntry]:
    from ....producers import Client

    async with Client() as client:
        return await client.tools()


def _arguments(entry: CatalogEntry) -> str:
    required = entry.input_schema.get("required", ())
    names = entry.input_schema.get("properties", ())
    return ", ".join(name if name in required else f"{name}?" for name in names)
