"""`toolrail calls` and `toolrail status`."""

from typing import Annotated, Any

import typer

from ....infra.errors import ToolrailError
from ...filters import CallFilter
from ..options import By, Id, Tenant, Toolset, filtered_by
from ..reports import print_calls, print_status, print_story
from ..terminal import JsonFlag, print_json, tell
from ..using import with_admin

app = typer.Typer(help="See and cancel calls.", no_args_is_help=True)

_CANCELLED = {
    "cancelled": "Cancelled. It will not run.",
    "requested": "It has started. No further attempt will, and its result says what it did.",
    "finished": "Too late: it has finished.",
}


@app.command("list")
@filtered_by(CallFilter)
def list_calls(
    where: CallFilter,
    limit: Annotated[int, typer.Option(help="At most so many.")] = 50,
    json: JsonFlag = False,
) -> None:
    """List calls, newest first."""
    calls = with_admin(lambda admin: admin.calls(limit=limit, **where))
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
@filtered_by(CallFilter)
def cancel(
    where: dict[str, Any],
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Or else give filters.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count those that match.")
    ] = False,
    by: By = None,
    json: JsonFlag = False,
) -> None:
    """Cancel one call, or all that match the filters of `list`."""
    if id is not None:
        if where.keys() - {"toolset", "tenant"} or dry_run:
            raise ToolrailError("Give an id or filters, not both. Nothing was cancelled.")
        effect = with_admin(lambda admin: admin.cancel(id, by=by, **where))
        print_json({"outcome": effect}) if json else tell(_CANCELLED[effect])
        raise typer.Exit(effect == "finished")
    if not where:
        raise ToolrailError("Give an id, or a filter such as --tool or --toolset.")
    report = with_admin(lambda admin: admin.cancel_many(dry_run=dry_run, by=by, **where))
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
