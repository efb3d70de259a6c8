"""Dead letters: by cause, and what may be done with them."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Response

from ...contracts.jsontext import dumps, first_repeated, loads
from ...infra.errors import ToolrailError
from ..admin.session import LETTER
from ..gateway.parameters import Moment, first, page_of
from ..gateway.problems import Problem, problem_of
from .calls import PAGE_ITEMS, Seen, call_page, deciding, story_of
from .receipts import receipt
from .visit import Operating, Visit

router = APIRouter()

_FLAG = re.compile("with --(include-unknown|include-overtaken|ignore-deadline)")

Ticked = Annotated[bool, Form()]


async def _filter(
    toolset: str = "", tool: str = "", code: str = "", key: str = "", tenant: str = ""
) -> dict[str, str]:
    fields = {"toolset": toolset, "tool": tool, "code": code, "key": key, "tenant": tenant}
    return {name: value for name, value in fields.items() if value}


Where = Annotated[dict[str, str], Depends(_filter)]


async def _flags(
    include_unknown: bool = False, include_overtaken: bool = False, ignore_deadline: bool = False
) -> dict[str, Any]:
    return {
        "include_unknown": include_unknown,
        "include_overtaken": include_overtaken,
        "ignore_deadline": ignore_deadline,
    }


Flags = Annotated[dict[str, Any], Depends(_flags)]


def _within(visit: Visit, where: dict[str, str]) -> dict[str, Any]:
    return {**where, "tenant": visit.caller.tenant(where.get("tenant"))}


@router.get("/dead-letters")
async def list_letters(visit: Operating, where: Where, after: str | None = None) -> Response:
    admin, within = visit.admin, _within(visit, where)
    letters = await first(admin.dead_letters(after=after, **within), PAGE_ITEMS + 1)
    causes, page = await admin.dead_letter_summary(**within), page_of(letters, PAGE_ITEMS)
    return visit.page("letters.html", where=where, causes=causes, page=page)


@router.get("/dead-letters/replay")
async def preview_replay(visit: Operating, where: Where, flags: Flags) -> Response:
    until = datetime.now(UTC)  # what dies later is not what was previewed
    plan = await visit.admin.replay(dry_run=True, until=until, **flags, **_within(visit, where))
    return visit.page("replay.html", where=where, flags=flags, until=until, report=plan)


@router.post("/dead-letters/replay")
async def replay_all(
    visit: Operating, where: Where, until: Moment, flags: Flags, planned: int = 0
) -> Response:
    by = visit.caller.actor()
    report = await visit.admin.replay(by=by, until=until, **flags, **_within(visit, where))
    return visit.page(
        "replay.html", where=where, flags=flags, until=None, report=report, planned=planned
    )


@router.post("/call/replay")
async def replay(
    visit: Operating,
    call: Seen,
    include_unknown: Ticked = False,
    include_overtaken: Ticked = False,
    ignore_deadline: Ticked = False,
) -> Response:
    flags = await _flags(include_unknown, include_overtaken, ignore_deadline)
    box = (await visit.request.form()).get("arguments")  # as a parameter, a blank one is absent
    typed, story = None if box is None else str(box), await story_of(visit, call)
    try:
        edit = None if typed is None else _edit(typed, story.arguments)
        async with deciding(visit, call):
            await visit.admin.replay_one(**call, arguments=edit, **flags)
    except (Problem, ToolrailError) as error:
        # The form comes back as it was sent, or the next press would run the old arguments.
        problem, now = problem_of(error), await story_of(visit, call)
        if now.revision != call["revision"] or now.state not in LETTER:
            raise
        ticked = [name for name in flags if flags[name]]
        question = _FLAG.sub("with its box ticked", problem.detail)
        form = {"typed": typed, "ticked": ticked, "question": question}
        return await call_page(visit, now, status=problem.status_code, **form)
    return receipt("replayed" if edit is None else "edited", call)


def _edit(typed: str, shown: Any) -> Any:
    """None if the box still has the arguments that it was filled with."""
    arguments = _json("arguments", typed)
    if typed.strip() and dumps(arguments) == dumps(shown):
        return None
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        detail = "The box is empty, so nothing was replayed. Which arguments should it run with?"
        raise Problem(422, "invalid_request", detail)
    return arguments


@router.post("/call/resolve")
async def resolve(
    visit: Operating, call: Seen, applied: Ticked, output: Annotated[str | None, Form()] = None
) -> Response:
    async with deciding(visit, call):
        await visit.admin.resolve(**call, applied=applied, output=_json("output", output))
    return receipt("resolved", call)


@router.post("/call/discard")
async def discard(visit: Operating, call: Seen) -> Response:
    async with deciding(visit, call):
        await visit.admin.discard(**call)
    return receipt("discarded", call)


def _json(name: str, text: str | None) -> Any:
    try:
        value = loads(text) if text and text.strip() else None
        if path := first_repeated(value):
            raise ValueError(f"{path} is given more than once")
    except (ValueError, RecursionError) as error:
        detail = f"The {name} must be JSON: {error}. Nothing was changed."
        raise Problem(422, "invalid_request", detail) from None
    return value
