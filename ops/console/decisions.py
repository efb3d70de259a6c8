"""The buttons of one call.

Each leads to a page that tells what is true now, and has no button that acts. In a list, the next
call would move up under the pointer, and the second click of a double click would decide that too.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Response

from ...contracts.jsontext import dumps, first_repeated, loads
from ..gateway.problems import Problem
from ..gateway.routes.calls import MAX_REASON_CHARS
from .calls import Named, story_of
from .visit import Operating, Visiting, go_to

router = APIRouter()

Ticked = Annotated[bool, Form()]


async def _seen(call: Named, revision: int) -> dict[str, Any]:
    """A form holds only for the call as its page showed it."""
    return call | {"revision": revision}


async def _reason(reason: Annotated[str, Form()] = "") -> str:
    if len(reason) > MAX_REASON_CHARS:
        raise _refused(f"A reason may have {MAX_REASON_CHARS:,} characters, not {len(reason):,}")
    return reason


Seen = Annotated[dict[str, Any], Depends(_seen)]
Reason = Annotated[str, Depends(_reason)]


def _done(call: dict[str, Any]) -> Response:
    return go_to("/decided", **{name: call[name] for name in ("toolset", "tenant", "id")})


@router.get("/decided")
async def show_decision(visit: Visiting, call: Named) -> Response:
    return visit.page("decided.html", call=await story_of(visit, call))


@router.post("/call/approve")
async def approve(visit: Visiting, call: Seen) -> Response:
    visit.caller.require("approve")
    await visit.admin.approve(**call)
    return _done(call)


@router.post("/call/deny")
async def deny(visit: Visiting, call: Seen, reason: Reason) -> Response:
    visit.caller.require("approve")
    await visit.admin.deny(**call, reason=reason)
    return _done(call)


@router.post("/call/cancel")
async def cancel(visit: Operating, call: Named) -> Response:
    if await visit.admin.cancel(**call) == "finished":
        raise Problem(409, "refused", "Too late: the call has finished.")
    return _done(call)


@router.post("/call/replay")
async def replay(
    visit: Operating,
    call: Seen,
    include_unknown: Ticked = False,
    include_overtaken: Ticked = False,
    ignore_deadline: Ticked = False,
) -> Response:
    box = (await visit.request.form()).get("arguments")  # as a parameter, a blank one is absent
    await visit.admin.replay_one(
        **call,
        arguments=None if box is None else _edit(str(box), (await story_of(visit, call)).arguments),
        include_unknown=include_unknown,
        include_overtaken=include_overtaken,
        ignore_deadline=ignore_deadline,
    )
    return _done(call)


@router.post("/call/resolve")
async def resolve(
    visit: Operating, call: Seen, applied: Ticked, output: Annotated[str, Form()] = ""
) -> Response:
    await visit.admin.resolve(**call, applied=applied, output=_json("output", output))
    return _done(call)


@router.post("/call/discard")
async def discard(visit: Operating, call: Seen, reason: Reason) -> Response:
    await visit.admin.discard(**call, reason=reason)
    return _done(call)


def _edit(typed: str, shown: Any) -> Any:
    """None if the box still has the arguments that it was filled with."""
    arguments = _json("arguments", typed)
    if typed.strip() and dumps(arguments) == dumps(shown):
        return None
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        raise _refused("The box is empty. Give the arguments that it should run with")
    return arguments


def _json(name: str, text: str) -> Any:
    try:
        value = loads(text) if text.strip() else None
        if path := first_repeated(value):
            raise ValueError(f"{path} is given more than once")
    except (ValueError, RecursionError) as error:
        raise _refused(f"The {name} must be JSON: {error}") from None
    return value


def _refused(why: str) -> Problem:
    return Problem(422, "invalid_request", f"{why}. Nothing was changed.")
