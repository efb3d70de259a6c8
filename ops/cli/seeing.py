"""`toolrail calls` and `toolrail status`."""

from typing import Annotated

import typer

from .options import Id, Key, Since, Tenant, Tool, Toolset, Until
from .reports import print_calls, print_status, print_story
from .terminal import JsonFlag, print_json, tell
from .using import with_admin

app = typer.Typer(help="See and cancel calls.", no_args_is_help=True)

State = Annotated[
    str | None, typer.Option(help="incoming, waiting, running, awaiting, done, dead or held.")
]


@app.command("list")
def list_calls(
    *,
    state: State = None,
    toolset: Toolset = None,
    tool: Tool = None,
    key: Key = None,
    tenant: Tenant = None,
    principal: Annotated[str | None, typer.Option(help="Only this principal's.")] = None,
    run_id: Annotated[str | None, typer.Option(help="Only this run's.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(help="At most so many.")] = 50,
    json: JsonFlag = False,
) -> None:
    """List calls, newest first."""
    calls = with_admin(
        lambda admin: admin.calls(
            state=state,
            toolset=toolset,
            tool=tool,
            key=key,
            tenant=tenant,
            principal=principal,
            run_id=run_id,
            since=since,
            until=until,
            limit=limit,
        )
    )
    if json:
        print_json(calls)
    elif calls:
        print_calls(calls)
    else:
        tell("No call matches.")
    if len(calls) == limit:
        tell("There may be older calls. Raise --limit, or narrow the filters.")


@app.command()
def show(id: Id, toolset: Toolset = None, tenant: Tenant = None, json: JsonFlag = False) -> None:
    """Tell a call's story and, while it waits, why."""
    story = with_admin(lambda admin: admin.story(id, toolset=toolset, tenant=tenant))
    if json:
        print_json(story)
    else:
        print_story(story)


def status(json: JsonFlag = False) -> None:
    """Show the workers, the backlog and what is waiting."""
    fleet = with_admin(lambda admin: admin.status())
    if json:
        print_json(fleet)
    else:
        print_status(fleet)
    if fleet.kafka_error:
        tell(f"The count of unread calls is missing. {fleet.kafka_error}")
