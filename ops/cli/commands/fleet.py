"""`toolrail pause`, `resume`, `repartition` and `redefine`."""

from typing import Annotated

import typer

from ..target import Target, load_toolset
from ..terminal import tell
from ..using import with_admin

Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="A tool or a toolset.")]
Tool = Annotated[str | None, typer.Option("--tool", help="Say that the name is a tool's.")]
Toolset = Annotated[str | None, typer.Option("--toolset", help="Say that it is a toolset's.")]


def pause(name: Name = None, tool: Tool = None, toolset: Toolset = None) -> None:
    """Start no more calls of a tool or a toolset. They wait in their lanes."""
    with_admin(lambda admin: admin.pause(name, tool=tool, toolset=toolset))
    tell(f"Paused {name or tool or toolset}. Attempts that have started will finish.")


def resume(name: Name = None, tool: Tool = None, toolset: Toolset = None) -> None:
    """Undo a pause, and reopen the limits that a tool has shut. NAME may be a limit's."""
    still = with_admin(lambda admin: admin.resume(name, tool=tool, toolset=toolset))
    tell(f"Resumed {name or tool or toolset}.")
    if still:
        tell(f"Still paused: {', '.join(still)}.")


def repartition(
    toolset: Annotated[str, typer.Argument(help="A toolset with no call under way.")],
    partitions: Annotated[int, typer.Argument(help="The new count.")],
) -> None:
    """Raise a toolset's partition count, so that more workers can share it."""
    with_admin(lambda admin: admin.repartition(toolset, partitions))
    tell(f"{toolset} has {partitions} partitions.")


def redefine(target: Target) -> None:
    """Accept changed keys and effects, once the toolset has drained and its workers are stopped."""
    toolset = load_toolset(target)
    changed = with_admin(lambda admin: admin.redefine(toolset))
    tell(f"Redefined {', '.join(changed)}." if changed else "No key or effect has changed.")
