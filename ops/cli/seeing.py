"""`toolrail calls` and `toolrail status`."""

from typing import Annotated, Any

import typer

from ...infra.errors import ToolrailError
from .options import By, Id, Key, Since, Tenant, Tool, Toolset, Until
from .reports import print_calls, print_status, print_story
from .terminal import JsonFlag, print_json, tell
from .using import with_admin

app = typer.Typer(help="See and cancel calls.", no_args_is_help=True)

State = Annotated[
    str | None,
    typer.Option(
        help="incoming, delayed, waiting, running, deferred, awaiting, done, dead or held."
    ),
]
Principal = Annotated[str | None, typer.Option(help="Only this principal's.")]
RunId = Annotated[str | None, typer.Option(help="Only this run's.")]

_CANCELLED = {
    "cancelled": "Cancelled. It will not run.",
    "requested": "It has started. No further attempt will, and its result says what it did.",
    "finished": "Too late: it has finished.",
}


@app.command("list")
def list_calls(
    *,
    state: State = None,
    toolset: Toolset = None,
    tool: Tool = None,
    key: Key = None,
    tenant: Tenant = None,
    principal: Principal = None,
    run_id: RunId = None,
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


@app.command()
def cancel(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Or else give filters.")] = None,
    *,
    state: State = None,
    toolset: Toolset = None,
    tool: Tool = None,
    key: Key = None,
    tenant: Tenant = None,
    principal: Principal = None,
    run_id: RunId = None,
    since: Since = None,
    until: Until = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count those that match.")
    ] = False,
    by: By = None,
    json: JsonFlag = False,
) -> None:
    """Cancel one call, or all that match the filters of `list`."""
    where: Any = {"state": state, "tool": tool, "key": key, "principal": principal}
    where |= {"run_id": run_id, "since": since, "until": until}
    is_narrowed = any(value is not None for value in where.values())
    if id is not None:
        if is_narrowed or dry_run:
            raise ToolrailError("Give an id or filters, not both. Nothing was cancelled.")
        effect = with_admin(lambda admin: admin.cancel(id, by=by, toolset=toolset, tenant=tenant))
        print_json({"outcome": effect}) if json else tell(_CANCELLED[effect])
        raise typer.Exit(effect == "finished")
    if not is_narrowed and toolset is None and tenant is None:
        raise ToolrailError("Give an id, or a filter such as --tool or --toolset.")
    where |= {"toolset": toolset, "tenant": tenant, "dry_run": dry_run, "by": by}
    report = with_admin(lambda admin: admin.cancel_many(**where))
    if json:
        return print_json(report)
    tell(f"{'Would cancel' if dry_run else 'Cancelled'} {report.cancelled:,} that had not started.")
    if report.requested:
        tell(
            f"Another {report.requested:,} have started, and their results will say what they did."
        )


def status(json: JsonFlag = False) -> None:
    """Show the workers, the backlog and what is waiting."""
    fleet = with_admin(lambda admin: admin.status())
    if json:
        print_json(fleet)
    else:
        print_status(fleet)
    if fleet.kafka_error:
        tell(f"The count of unread calls is missing. {fleet.kafka_error}")
