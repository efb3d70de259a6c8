"""Dead letters: by cause, and replaying many."""

import contextlib
from datetime import UTC, datetime, timedelta
from typing import Any

from fastapi import APIRouter, Response

from ...infra.errors import Unreachable
from ..filters import BadFilter, LetterFilter
from ..gateway.parameters import Moment, first
from .calls import near
from .lists import Listing
from .render import TICKS
from .visit import Operating, Visit, go_to

JUDGED_LETTERS = 1000  # of more, a page does not count the overtaken, which takes too long
CLOCK_SKEW = timedelta(minutes=5)  # between a gateway and the ledger

router = APIRouter()


def _flags(visit: Visit) -> dict[str, Any]:
    return {name: True for name in TICKS if visit.request.query_params.get(name) == "True"}


def _note(seen_at: datetime) -> str:
    return f"With the others of a preview at {seen_at.astimezone(UTC):%F %T.%f} UTC."


@router.get("/dead-letters")
async def list_letters(visit: Operating) -> Response:
    admin, listing = visit.admin, Listing(visit, LetterFilter)
    where: Any = listing.where
    page = await listing.page(lambda at, n: first(admin.dead_letters(after=at, **where), n))
    total = await admin.count_letters(where)
    judged = total <= JUDGED_LETTERS
    causes = await admin.causes(where, judge=judged)
    found = {"causes": causes, "judged": judged, "near": await near(visit, listing, page)}
    return visit.page("letters.html", listing=listing, page=page, total=total, **found)


@router.get("/dead-letters/replay")
async def preview_replay(visit: Operating) -> Response:
    listing, flags, now = Listing(visit, LetterFilter), _flags(visit), datetime.now(UTC)
    where, fixed = listing.up_to(now)
    plan = await visit.admin.replay(dry_run=True, **flags, **where)
    fixed |= flags | {"seen_at": now.isoformat()}
    return visit.page("replay.html", listing=listing, flags=flags, fixed=fixed, plan=plan)


@router.post("/dead-letters/replay")
async def replay_all(visit: Operating, seen_at: Moment, planned: int) -> Response:
    listing, by = Listing(visit, LetterFilter), visit.caller.actor()
    if "until" not in listing.where:
        raise BadFilter("Preview the replay first.")
    # If the ledger fails partway, the next page says so, and how far it came.
    with contextlib.suppress(Unreachable):
        await visit.admin.replay(by=by, note=_note(seen_at), **_flags(visit), **listing.where)
    place = {"seen_at": seen_at.isoformat(), "planned": str(planned)}
    return go_to("/dead-letters/replayed", **listing.fixed, **place)


@router.get("/dead-letters/replayed")
async def show_replay(visit: Operating, seen_at: Moment, planned: int) -> Response:
    """Counted in the ledger, so it is the same after a second click, and at any gateway."""
    listing, admin = Listing(visit, LetterFilter), visit.admin
    where: Any = listing.where
    count = await admin.count_replayed(visit.caller.actor(), seen_at - CLOCK_SKEW, _note(seen_at))
    left = await admin.count_letters(where)
    return visit.page("replayed.html", listing=listing, count=count, planned=planned, left=left)
