"""`toolrail tools`."""

import asyncio

import typer

from ...contracts.messages import CatalogEntry
from .terminal import JsonFlag, print_json, print_table

app = typer.Typer(help="See the tools that workers offer.", no_args_is_help=True)


@app.command("list")
def list_tools(json: JsonFlag = False) -> None:
    """List the catalog. An argument with a ? is optional, and --json has the schemas."""
    entries = asyncio.run(_catalog())
    if json:
        print_json(entries)
        return
    print_table(
        ("tool", "toolset", "effect", "key", "arguments"),
        ((each.name, each.toolset, each.effect, each.key, _arguments(each)) for each in entries),
    )


async def _catalog() -> list[CatalogEntry]:
    from ...producers import Client

    async with Client() as client:
        return await client.tools()


def _arguments(entry: CatalogEntry) -> str:
    required = entry.input_schema.get("required", ())
    names = entry.input_schema.get("properties", ())
    return ", ".join(name if name in required else f"{name}?" for name in names)
