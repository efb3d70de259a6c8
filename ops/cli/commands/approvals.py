"""`toolrail approvals`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..options import By, Id, Tenant, Toolset
from ..terminal import JsonFlag, print_json, print_table, tell
from ..using import with_admin

if TYPE_CHECKING:
    from ...admin import Admin
    from ...admin.approvals import Approval

app = typer.Typer(help="Decide the calls that await approval.", no_args_is_help=True)


@app.command("list")
def list_approvals(tenant: Tenant = None, json: JsonFlag = False) -> None:
    """List the calls that await approval, with what each would do."""

    async def fetch(admin: "Admin") -> list["Approval"]:
        return [each async for each in admin.approvals(tenant=tenant)]

    waiting = with_admin(fetch)
    if json:
        print_json(waiting)
    elif not waiting:
        tell("No call awaits approval.")
    else:
        print_table(
            ("id", "tenant", "principal", "needs", "expires", "would do"),
            (
                (
                    e.id,
                    e.tenant,
                    e.principal and e.principal.id,
                    e.autonomy,
                    f"{e.expires_at:%F %TZ}",
                    e.preview,
                )
                for e in waiting
            ),
        )


@app.command()
def approve(id: Id, by: By = None, toolset: Toolset = None, tenant: Tenant = None) -> None:
    """Let a call run, with exactly the arguments that it has."""
    with_admin(lambda admin: admin.approve(id, by=by, toolset=toolset, tenant=tenant))
    tell(f"Approved {id!r}.")


@app.command()
def deny(
    id: Id,
    reason: Annotated[str, typer.Option(help="The model is told this.")] = "",
    by: By = None,
    toolset: Toolset = None,
    tenant: Tenant = None,
) -> None:
    """Refuse a call."""
    with_admin(lambda admin: admin.deny(id, reason=reason, by=by, toolset=toolset, tenant=tenant))
    tell(f"Denied {id!r}.")
