"""Every failure as an RFC 9457 problem."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from ...infra.errors import ToolrailError, Unreachable
from ..admin.approvals import OwnCall
from ..admin.session import NotFound
from ..filters import BadFilter

log = logging.getLogger("toolrail")

MEDIA_TYPE = "application/problem+json"
RETRY_SOON = {"Retry-After": "5"}


class ProblemBody(BaseModel):
    type: str
    title: str
    status: int
    detail: str
    code: str
    may_have_been_sent: bool | None = None


class Problem(HTTPException):
    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        headers: Mapping[str, str] | None = None,
        **more: Any,
    ) -> None:
        super().__init__(status, detail, headers)
        self.code, self.more = code, more
        self.title = HTTPStatus(status).phrase

    def response(self) -> Response:
        fields = {"type": "about:blank", "title": self.title, "status": self.status_code}
        body = json.dumps(fields | {"detail": self.detail, "code": self.code} | self.more)
        return Response(body, self.status_code, self.headers, MEDIA_TYPE)


def problem_of(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return Problem(error.status_code, code, error.detail, error.headers)
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:20])
            return Problem(422, "invalid_request", "; ".join(faults)[:2000])
        case Unreachable():
            log.warning("a request failed: %s", error)  # it names the servers
            detail = "Kafka or the ledger did not answer. A decision may have been stored even so."
            return Problem(503, "unavailable", detail, RETRY_SOON)
        case NotFound():
            return Problem(404, "not_found", str(error))
        case BadFilter():
            return Problem(422, "invalid_request", str(error))
        case OwnCall():
            return Problem(403, "own_call", str(error))
        case ToolrailError():
            return Problem(409, "refused", str(error))
    log.error("a request failed", exc_info=error)
    return Problem(500, "internal", "The gateway failed, and its log says why.")
