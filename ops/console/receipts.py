"""What a button has done.

Each leads to this page, which has no button that acts. In a list, the next call would move up
under the pointer, and the second click of a double click would decide that one too.
"""

from typing import Any

from fastapi import APIRouter, Response

from ..admin import NotFound
from .render import link
from .visit import Visiting, go_to

router = APIRouter()

_APPROVALS, _LETTERS, _CALLS, _OVERVIEW = "/approvals", "/dead-letters", "/calls", "/"
_NEWS = {
    "approved": ("Approved. The call joins the back of its lane.", _APPROVALS),
    "denied": ("Denied. The call will not run.", _APPROVALS),
    "cancelled": ("Cancelled. The call will not run.", _CALLS),
    "requested": (
        "The call has started. No further attempt will, and its result says what it did.",
        _CALLS,
    ),
    "finished": ("Too late: the call has finished.", _CALLS),
    "replayed": ("Handed back to the workers.", _LETTERS),
    "edited": ("Handed back to the workers, with the new arguments.", _LETTERS),
    "resolved": ("Resolved. Its senders get the new result.", _LETTERS),
    "discarded": ("Discarded.", _LETTERS),
    "paused": ("Paused. Attempts that have started will finish.", _OVERVIEW),
    "resumed": ("Resumed.", _OVERVIEW),
    "still_paused": ("That pause is lifted, but another still holds.", _OVERVIEW),
}


def receipt(done: str, call: dict[str, Any] | None = None) -> Response:
    names = {name: call[name] for name in ("toolset", "tenant", "id")} if call else {}
    return go_to("/done", what=done, **names)


@router.get("/done")
async def show_receipt(
    visit: Visiting, what: str, toolset: str = "", tenant: str = "", id: str | None = None
) -> Response:
    if what not in _NEWS:
        raise NotFound("There is no such page.")
    news, back = _NEWS[what]
    call = id and link("/call", toolset=toolset, tenant=tenant, id=id)
    return visit.page("done.html", news=news, back=back, id=id, call=call)
