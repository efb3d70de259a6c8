"""What a caller is told of a call: its result, or that it has none yet."""

from typing import Literal

from pydantic import BaseModel

from ...contracts.messages import Call, Result
from ...infra.ledger import Row
from ...workers.for_ops import answerable
from ..admin.views import read_result
from .caller import Caller
from .gateway import Gateway
from .locations import Location

_DETAILS = {
    "sent": "Kafka has the call. It has no result yet.",
    "unknown": "The call is not admitted yet, or unknown. If you sent it, ask again.",
    "incoming": "The call waits for its turn.",
    "delayed": "The call is not due yet.",
    "waiting": "The call waits for its turn.",
    "running": "The call is running.",
    "deferred": "The call has started, and waits for its completion.",
    "awaiting": "The call waits for approval.",
}


class Unfinished(BaseModel):
    """No failure: the call may still run."""

    id: str
    toolset: str
    status: Literal["pending"] = "pending"
    state: Literal[
        "sent", "unknown", "incoming", "delayed", "waiting", "running", "deferred", "awaiting"
    ]
    detail: str
    location: str


def unfinished(place: Location, state: str) -> Unfinished:
    fields = {"id": place.id, "toolset": place.toolset, "state": state, "location": place.path}
    return Unfinished.model_validate(fields | {"detail": _DETAILS[state]})


def stored_result(row: Row, call: Call | None) -> Result:
    """With the fields that are echoed to the sender of `call`."""
    echo = {"run_id": call.run_id, "metadata": call.metadata} if call else {}
    return read_result(row["result"]).model_copy(update=echo)


async def result_for(gateway: Gateway, caller: Caller, row: Row) -> Result:
    if caller.owns(row):
        return stored_result(row, answerable(row["record"]))
    result = (await gateway.admin.story_for(caller, row)).result
    assert result
    return result
