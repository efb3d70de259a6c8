"""`toolrail schedules`."""

from datetime import datetime
from typing import Annotated

import typer

from ..terminal import JsonFlag, print_json, print_table, tell
from ..using import with_admin

app = typer.Typer(help="See and pause schedules.")

Name = Annotated[str, typer.Argument(help="From `toolrail schedules`.")]
Toolset = Annotated[str | None, typer.Option(help="Needed if several have that name.")]


@app.callback(invoke_without_command=True)
def list_unless_asked_otherwise(context: typer.Context, json: JsonFlag = False) -> None:
    if context.invoked_subcommand is None:
        list_schedules(json)


@app.command("list")
def list_schedules(json: JsonFlag = False) -> None:
    """List the schedules, with their last and next times."""
    schedules = with_admin(lambda admin: admin.schedules())
    if json:
        print_json(schedules)
    elif not schedules:
        tell("No worker has declared a schedule.")
    else:
        print_table(
            ("name", "toolset", "tool", "cron", "zone", "last", "next"),
            (
                (
                    *(each.name, each.toolset, each.tool, each.cron, each.zone),
                    *(_time(each.last_at), "paused" if each.paused else _time(each.next_at)),
                )
                for each in schedules
            ),
        )


@app.command()
def pause(name: Name, toolset: Toolset = None) -> None:
    """Fire it no more, until it is resumed."""
    with_admin(lambda admin: admin.pause_schedule(name, toolset=toolset))
    tell(f"Paused {name}. Calls that it has sent will run.")


@app.command()
def resume(name: Name, toolset: Toolset = None) -> None:
    """Go on with its next time. What was missed is not made up for."""
    with_admin(lambda admin: admin.resume_schedule(name, toolset=toolset))
    tell(f"Resumed {name}.")


def _time(at: datetime | None) -> str:
    return f"{at:%F %TZ}" if at else "never"
