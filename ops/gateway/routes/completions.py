"""Completing deferred calls."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from ....contracts.messages import Completion, Result
from ....contracts.tokens import NO_SUCH_TOKEN, Token
from ....infra.errors import Unreachable
from ....producers import BadToken, SendFailed, StillPending
from ..bodies import ExactRoute
from ..gateway import Open
from ..link import not_confirmed, not_sent
from ..parameters import Submitter, Waiting
from ..problems import Problem

router = APIRouter(prefix="/v1", tags=["calls"], route_class=ExactRoute)


class Accepted(BaseModel):
    """Kafka has the completion, and a worker will act on it."""

    status: Literal["pending"] = "pending"


@router.post("/completions", responses={202: {"model": Accepted}})
async def complete_call(
    response: Response,
    gateway: Open,
    caller: Submitter,
    query: Annotated[Waiting, Query()],
    body: Completion,
) -> Result | Accepted:
    """End the deferred call that the token names, and wait up to `wait` seconds for its result."""
    bad_token = Problem(403, "bad_completion_token", NO_SUCH_TOKEN)
    if not (token := Token.verified(body.token.strip(), gateway.token_secret)):
        raise bad_token
    try:
        failure = vars(body.error) if body.error else None
        result = await gateway.link.sender.complete(
            body.token, output=body.output, error=failure, wait=query.wait
        )
    except BadToken:
        raise bad_token from None
    except ValueError as error:
        raise Problem(422, "invalid_request", f"Nothing was sent: {error}.") from None
    except SendFailed as error:
        raise not_confirmed() from error
    except Unreachable as error:
        raise not_sent() from error
    except StillPending:
        response.status_code = 202
        return Accepted()
    row = await gateway.lookups.by_hash(token.call_hash)
    metadata = result.metadata if row and caller.owns(row) else {}
    return result.model_copy(update={"reply": None, "metadata": metadata})
