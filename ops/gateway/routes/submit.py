"""Sending calls."""

import contextlib
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel

from ....contracts.messages import CONFLICT, Call, Error, Result
from ....contracts.names import is_firing_id
from ....contracts.records import same_call, validate_written
from ....contracts.sensitive.sealing import Keys
from ....infra.errors import Unreachable
from ....infra.ledger import Row
from ....producers import NotSent, Pending, SendFailed, StillPending
from ....producers.outgoing import refused
from ....workers.for_ops import answerable
from ..answers import Unfinished, stored_result, unfinished
from ..bodies import json_body
from ..caller import Caller
from ..gateway import Gateway, Open
from ..link import not_confirmed, not_sent
from ..locations import Location
from ..middleware import BATCH_PATH
from ..parameters import Submitter, Waiting
from ..problems import Problem
from ..waiting import unless

MAX_BATCH_CALLS = 1000

router = APIRouter(tags=["calls"])

_CALL = {"$ref": "#/components/schemas/Call"}
_BATCH = {
    "type": "object",
    "required": ["calls"],
    "properties": {"calls": {"type": "array", "items": _CALL, "maxItems": MAX_BATCH_CALLS}},
}


class Answers(BaseModel):
    """In the order of the calls."""

    results: list[Result | Unfinished]


def _takes(schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@router.post("/v1/calls", responses={202: {"model": Unfinished}}, openapi_extra=_takes(_CALL))
async def submit_call(
    request: Request,
    response: Response,
    gateway: Open,
    caller: Submitter,
    query: Annotated[Waiting, Query()],
    idempotency_key: Annotated[str | None, Header(description="The call's id.")] = None,
) -> Result | Unfinished:
    """Send a call, and wait up to `wait` seconds for its result.

    The same again with `cancel` follows it through Kafka, and cancels it.
    """
    call = _call(await json_body(request), caller, idempotency_key, "The call")
    (answer,) = await send(gateway, [call], query.wait)
    if isinstance(answer, Unfinished):
        response.status_code, response.headers["Location"] = 202, answer.location
    return answer


@router.post(BATCH_PATH, responses={202: {"model": Answers}}, openapi_extra=_takes(_BATCH))
async def submit_batch(
    request: Request,
    response: Response,
    gateway: Open,
    caller: Submitter,
    query: Annotated[Waiting, Query()],
) -> Answers:
    """Send calls in order. If one can't be read, none is sent."""
    body = await json_body(request)
    listed = body.get("calls") if isinstance(body, dict) else None
    if not isinstance(listed, list):
        raise Problem(422, "invalid_request", 'The body must be like {"calls": [...]}.')
    if len(listed) > MAX_BATCH_CALLS:
        raise Problem(413, "too_large", f"A batch may have {MAX_BATCH_CALLS:,} calls.")
    calls = [_call(each, caller, None, f"calls.{n}") for n, each in enumerate(listed)]
    firsts: dict[tuple[str | None, str], Call] = {}
    for number, call in enumerate(calls):
        first = firsts.setdefault((gateway.link.sender.toolset_of(call), call.id), call)
        if first is not call and not same_call(first, call):
            detail = f"calls.{number} has the id of another call in the batch. Nothing was sent."
            raise Problem(422, "invalid_request", detail)
    answers = await send(gateway, calls, query.wait)
    if any(isinstance(each, Unfinished) for each in answers):
        response.status_code = 202
    return Answers(results=answers)


def _call(fields: Any, caller: Caller, key: str | None, name: str) -> Call:
    try:
        if not isinstance(fields, dict):
            raise ValueError("it is not a JSON object")
        if key is not None:
            id = key.encode("latin-1").decode()
            if fields.get("id") not in (None, id):
                raise ValueError("its id is not the Idempotency-Key")
            fields["id"] = id
        fields.pop("reply", None)
        if not caller.acts_for_users:
            fields.pop("principal", None)
        call = validate_written(fields)
        if call.model_turn or call.receipt is not None:  # a receipt has no result to wait for
            raise ValueError("model_turn and receipt are not taken over HTTP")
        if call.complete:
            raise ValueError("a completion goes to /v1/completions")
        if is_firing_id(call.id) and not call.cancel:  # it would stop that firing
            raise ValueError("ids of that form are kept for schedules")
        if not all(isinstance(each, str) for each in call.after or ()):
            raise ValueError("after takes only the ids of your own tenant's calls, as strings")
    except ValueError as error:
        detail = f"{name} can't be read: {error}. Nothing was sent."
        raise Problem(422, "invalid_request", detail) from None
    granted = caller.speaks_for(call.principal), caller.priority(call.priority)
    return call.model_copy(update={"principal": granted[0], "priority": granted[1]})


async def send(gateway: Gateway, calls: list[Call], wait: float) -> list[Result | Unfinished]:
    sender = gateway.link.sender
    calls = [sender.with_real_names(call) for call in calls]
    keys = [await _keys_for(gateway, call) for call in calls]  # or no location could be given
    answers = await _from_ledger(gateway, calls)
    unanswered = {number: call for number, call in enumerate(calls) if number not in answers}
    try:
        # The ledger has no call of a withdrawn tool under these ids, so none of them has run.
        ids = {call.id for call in unanswered.values()}
        pendings = await sender._submit_or_answer(unanswered.values(), new=ids)
    except NotSent as error:
        raise Problem(501, "workers_too_old", str(error)) from error
    except SendFailed as error:
        raise not_confirmed() from error
    except Unreachable as error:
        raise not_sent() from error
    toolsets = list(map(sender.toolset_of, calls))
    if wait:
        await unless(_answered(pendings), gateway.closing.wait(), seconds=wait)
    for (number, call), pending in zip(unanswered.items(), pendings, strict=True):
        try:
            answers[number] = (await pending.result(wait=0)).model_copy(update={"reply": None})
        except StillPending:
            place = Location.of(toolsets[number] or "", call, gateway.location_secret, keys[number])
            answers[number] = unfinished(place, "sent")
    return [answers[number] for number in range(len(calls))]


async def _keys_for(gateway: Gateway, call: Call) -> Keys | None:
    public = gateway.link.sender.sealing_key_of(call)
    return await gateway.lookups.keys_with(public) if public else None


async def _from_ledger(gateway: Gateway, calls: list[Call]) -> dict[int, Result | Unfinished]:
    """The answers to the calls that need not be sent. A cancel is too late for those."""
    toolsets = list(map(gateway.link.sender.toolset_of, calls))
    try:
        # A call may have run before its tool was withdrawn.
        every = [] if all(toolsets) else await gateway.lookups.toolsets()
        places = [
            (number, (name, call.tenant, call.id))
            for number, (call, toolset) in enumerate(zip(calls, toolsets, strict=True))
            for name in ([toolset] if toolset else every)
        ]
        rows = await gateway.lookups.calls([place for _, place in places])
    except Unreachable:
        if all(toolsets):
            return {}
        raise not_sent("The ledger") from None
    return {
        number: answer
        for (number, _), row in zip(places, rows, strict=True)
        if row
        and (answer := await _known(gateway, calls[number], row, offered=bool(toolsets[number])))
    }


async def _known(
    gateway: Gateway, call: Call, row: Row, *, offered: bool
) -> Result | Unfinished | None:
    first, keys = answerable(row["original"] or row["record"]), None
    if first and first.digest:
        keys = await gateway.lookups.keys_with(gateway.link.sender.sealing_key_of(call))
    if first and (keys.same_call if keys else same_call)(first, call):
        if row["result"]:
            return stored_result(row, call)
        place = Location.of(row["toolset"], call, gateway.location_secret, keys)
        return None if offered else unfinished(place, row["state"])
    if not offered:
        return None
    conflict = refused(call, None, Error(code="id_conflict", message=CONFLICT))
    return conflict.model_copy(update={"status": "rejected", "toolset": row["toolset"]})


async def _answered(pendings: list[Pending]) -> None:
    for pending in pendings:
        with contextlib.suppress(StillPending):  # as a cancel is, which gets no answer
            await pending.result()
