"""Erasing a subject's data."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from ...admin.erasure import Erasure, PastErasure
from ..gateway import Open
from ..parameters import Exact, NoQuery, OfTenant, Operator, Whole

router = APIRouter(prefix="/v1/erasures", tags=["erasures"])


class Subject(Exact):
    """A principal or a key."""

    principal: str | None = None
    key: str | None = None
    tenant: str | None = None
    dry_run: bool = Field(description="True only shows what would go. It must be given.")


@router.post("")
async def erase(gateway: Open, caller: Operator, query: NoQuery, body: Subject) -> Erasure:
    """Remove a subject's arguments, outputs and messages from the ledger. Safe to repeat."""
    async with gateway.rates.turn(caller.name):
        report = await gateway.admin.erase(
            principal=body.principal,
            key=body.key,
            tenant=caller.tenant(body.tenant),
            dry_run=body.dry_run,
            by=caller.actor(),
        )
    return report if caller.sees_fleet else report.model_copy(update={"other_tenants": None})


@router.get("")
async def list_erasures(
    gateway: Open, caller: Operator, query: Annotated[OfTenant, Query()]
) -> Whole[PastErasure]:
    """Who has erased whom, the oldest first."""
    return Whole(items=await gateway.admin.erasures(tenant=caller.tenant(query.tenant)))
