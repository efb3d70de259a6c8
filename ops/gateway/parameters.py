"""What the routes take, and the lists that they give."""

import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar
from urllib.parse import unquote

from fastapi import Query, Request, Security
from fastapi.security import HTTPBearer
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, create_model

from .. import filters
from ..admin.approvals import Approval
from ..admin.letters import Letter
from ..admin.story import CallSummary
from .caller import Caller
from .keys import Role

MAX_WAIT_SECONDS = 300
MAX_PAGE_ITEMS = 1000

_BEARER = HTTPBearer(scheme_name="token", description="An API key or a JWT.", auto_error=False)


def _holding(*roles: Role, fleet: bool = False) -> Any:
    async def check(request: Request, _: Annotated[object, Security(_BEARER)]) -> Caller:
        caller: Caller = request.state.caller
        caller.require(*roles)
        if fleet:
            caller.require_fleet()
        return caller

    return Security(check, scopes=roles)


Submitter = Annotated[Caller, _holding("submit")]
Approver = Annotated[Caller, _holding("approve")]
Operator = Annotated[Caller, _holding("operate")]
FleetOperator = Annotated[Caller, _holding("operate", fleet=True)]
Anyone = Annotated[Caller, _holding("submit", "approve", "operate")]

Segment = Annotated[str, AfterValidator(lambda text: unquote(text, errors="strict"))]

Moment = Annotated[
    AwareDatetime, Field(ge=datetime(2, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))
]


class Exact(BaseModel):
    """A misspelled filter must not mean "all"."""

    model_config = ConfigDict(extra="forbid")


class Seen(Exact):
    revision: int | None = Field(default=None, description="Refuse if the call's is another.")


class OfTenant(Exact):
    tenant: str | None = Field(default=None, description="For a key that sees the whole fleet.")


def _query_for(kind: Any) -> Any:
    fields: dict[str, Any] = {
        name: ((Moment if is_time else str) | None, Field(default=None, description=help))
        for name, (is_time, help) in filters.fields_of(kind).items()
    }
    return create_model(kind.__name__, __base__=Exact, **fields)


if TYPE_CHECKING:
    CallFilter = OfTenant
    LetterFilter = OfTenant
else:
    CallFilter, LetterFilter = _query_for(filters.CallFilter), _query_for(filters.LetterFilter)


def within(caller: Caller, asked: OfTenant) -> dict[str, Any]:
    """A query's or a body's fields, held to the caller's tenant."""
    return dict(asked) | {"tenant": caller.tenant(asked.tenant)}


class Waiting(Exact):
    wait: float = Field(default=0, ge=0, le=MAX_WAIT_SECONDS, description="Seconds.")


class Paging(Exact):
    limit: int = Field(default=100, ge=1, le=MAX_PAGE_ITEMS)
    after: str | None = Field(default=None, description="`next` of the page before.")


Whose = Annotated[OfTenant, Query()]
NoQuery = Annotated[Exact, Query()]


Each = TypeVar("Each")
Item = TypeVar("Item", Approval, CallSummary, Letter)


class Whole(BaseModel, Generic[Each]):
    """A list that needs no pages."""

    items: list[Each]


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None


def page_of(items: list[Item], limit: int) -> Any:
    """From one item more than the limit, if there are so many."""
    return {"items": items[:limit], "next": items[limit - 1].cursor if items[limit:] else None}


async def first(items: AsyncIterator[Item], count: int) -> list[Item]:
    taken = list[Item]()
    async with contextlib.aclosing(items):  # type: ignore[type-var]
        async for item in items:
            taken.append(item)
            if len(taken) == count:
                break
    return taken
