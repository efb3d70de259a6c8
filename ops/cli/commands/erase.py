"""`toolrail erase`, `erasures` and `prune`."""

import contextlib
from typing import TYPE_CHECKING, Annotated

import typer

from ....contracts.jsontext import printable
from ...runs import opened_store
from ..options import By, Tenant
from ..terminal import JsonFlag, confirm, print_json, print_table, say, tell
from ..using import with_admin

if TYPE_CHECKING:
    from ...admin import Admin
    from ...admin.erasure import Erasure


def erase(
    principal: Annotated[str | None, typer.Option(help="The id of the person.")] = None,
    key: Annotated[str | None, typer.Option(help="Or the key of a record.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Their tenant. None unless given.")] = None,
    store: Annotated[
        list[str] | None,
        typer.Option(help="A folder or PostgreSQL URL of saved runs, if not the default."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Don't ask.")] = False,
    by: By = None,
    json: JsonFlag = False,
) -> None:
    """Remove a subject's arguments, outputs and saved runs. Exits with 1 if any had to be left."""

    def run(*, dry_run: bool) -> "Erasure":
        async def work(admin: "Admin") -> "Erasure":
            async with contextlib.AsyncExitStack() as stack:
                places: list[str | None] = [*store] if store else [None]
                stores = [await stack.enter_async_context(opened_store(each)) for each in places]
                return await admin.erase(
                    principal=principal,
                    key=key,
                    tenant=tenant,
                    stores=stores,
                    dry_run=dry_run,
                    by=by,
                )

        return with_admin(work)

    if not (yes or dry_run):
        tell(_told(run(dry_run=True), "Would erase"))
        confirm("This can't be undone. Erase?", "erase", "erased")
    report = run(dry_run=dry_run)
    if json:
        print_json(report)
    else:
        say(_told(report, "Would erase" if dry_run else "Erased"))
        print_table(
            ("remains in", "what", "until"),
            (
                (each.where, each.what, f"{each.until:%F}" if each.until else "unknown")
                for each in report.remains
            ),
        )
    raise typer.Exit(not dry_run and bool(report.left_calls or report.left_runs))


def _told(report: "Erasure", verb: str) -> str:
    calls = f"{report.calls:,} calls ({report.ended:,} of them open)"
    lines = [f"{verb} {calls} and {report.runs:,} saved runs."]
    if report.left_calls:
        lines.append(
            f"Left: {report.left_calls:,} calls that are under way or may have taken effect. "
            f"Settle them, and erase again. {', '.join(report.left_ids)}".rstrip()
        )
    if report.left_runs:
        lines.append(f"Left: these runs, which are under way: {', '.join(report.left_runs)}")
    if report.other_tenants:
        lines.append(
            f"Not touched: {report.other_tenants:,} calls of other tenants (see --tenant)."
        )
    return "\n".join(map(printable, lines))


def erasures(tenant: Tenant = None, json: JsonFlag = False) -> None:
    """List who has erased whom."""
    past = with_admin(lambda admin: admin.erasures(tenant=tenant))
    if json:
        print_json(past)
    elif not past:
        tell("Nothing has been erased.")
    else:
        print_table(
            ("at", "by", "tenant", "principal", "key", "calls", "runs", "complete"),
            (
                (
                    *(f"{each.at:%F %TZ}", each.actor, each.tenant or "", each.principal or ""),
                    *(each.key or "", each.calls, each.runs, "yes" if each.is_complete else "no"),
                )
                for each in past
            ),
        )


def prune() -> None:
    """Forget the calls that are past their retention, as any running worker does."""
    with_admin(lambda admin: admin.prune())
    tell("Pruned.")
