"""The tasks extension of MCP 2026-07-28, for calls whose results take a while.

A task's id is its call, encrypted. So any gateway can answer for it, also after a restart: it sends
the call again under its id, which runs nothing, and listens.
"""

import asyncio
import base64
import contextlib
import hashlib
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from ...contracts import jsontext
from ...contracts.bounds import MAX_CALL_BYTES
from ...contracts.messages import Call, CatalogEntry, Notice, Principal, Result
from ...contracts.records import validate_call
from ...infra.errors import ToolrailError
from ...producers import Client
from ...producers.repeats import Followed, cancel_of, send_receipts
from . import answers

EXTENSION = "io.modelcontextprotocol/tasks"
MAX_ID_CHARS = 6000  # it goes in a header, and many proxies take 8 KB
MAX_FOLLOWED = 1000  # in one process. One that is dropped is followed anew at its next poll.
POLL_MS = 2000
FIRST_POLL_SECONDS = 2  # for the result of a call that has ended already

Request = ServerRequestContext[Any, Any]


class Params(types.RequestParams):
    task_id: str


@dataclass
class _Task:
    id: str
    call: Call
    created_at: datetime
    updated_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    message: str = "The call has no result yet."
    followed: Followed | None = None

    def hear(self, notice: Notice) -> None:
        self.message = " ".join(filter(None, (notice.message, notice.preview))) or self.message
        self.updated_at = notice.at

    def described(self, status: str = "working") -> dict[str, Any]:
        assert self.call.deadline
        return {
            "taskId": self.id,
            "status": status,
            "createdAt": self.created_at.isoformat(),
            "lastUpdatedAt": self.updated_at.isoformat(),
            "ttlMs": int((self.call.deadline - self.created_at).total_seconds() * 1000),
            "pollIntervalMs": POLL_MS,
            **({"statusMessage": self.message} if status == "working" else {}),
        }


_followed: dict[str, _Task] = {}  # so that a poll need not send anything


def is_wanted(request: Request) -> bool:
    capabilities = (request.meta or {}).get("io.modelcontextprotocol/clientCapabilities")
    return isinstance(capabilities, dict) and EXTENSION in (capabilities.get("extensions") or ())


class Tasks:
    """Of one principal, to whom alone their ids open."""

    def __init__(
        self,
        client: Callable[[], Client],
        entry: Callable[[str], CatalogEntry | None],
        principal: Principal | None,
        secret: bytes,
    ) -> None:
        self._client, self._entry, self._principal = client, entry, principal
        whose = json.dumps([principal.tenant, principal.id] if principal else None).encode()
        key = hashlib.sha256(b"mcp tasks" + secret + whose).digest()
        self._cipher = Fernet(base64.urlsafe_b64encode(key))

    def serve_on(self, server: Server[Any]) -> None:
        server.extensions[EXTENSION] = {}
        server.add_request_handler("tasks/get", Params, self._get)
        server.add_request_handler("tasks/cancel", Params, self._cancel)
        server.add_request_handler("tasks/update", Params, self._update)

    def create(self, call: Call, notice: Notice | None) -> dict[str, Any] | None:
        """For a call that Kafka has. None if it is too large."""
        if not (entry := self._entry(call.tool)):
            return None
        now = datetime.now(UTC)
        # Sent again any later, it might be taken for a new call.
        forgotten_at = now + timedelta(seconds=entry.id_memory_seconds * 0.9)
        fields = {name: getattr(call, name) for name in ("id", "tool", "arguments", "model_turn")}
        packed = jsontext.dumps([fields | {"deadline": forgotten_at.isoformat()}, now.isoformat()])
        id = self._cipher.encrypt(zlib.compress(packed.encode())).decode()
        if len(id) > MAX_ID_CHARS:
            return None
        task = self._opened(id)
        if notice:
            task.hear(notice)
        return {"resultType": "task", "_meta": {answers.ID: call.id}, **task.described()}

    async def _get(self, request: Request, params: Params) -> dict[str, Any]:
        task = self._asked(request, params)
        if not (result := await self._result(task)):
            return task.described()
        task.updated_at = result.finished_at
        if result.error and (result.error.source, result.error.code) == ("toolrail", "cancelled"):
            return task.described("cancelled")
        answer = answers.finished(result, self._entry(task.call.tool))
        dumped = answer.model_dump(mode="json", by_alias=True, exclude_none=True)
        return task.described("completed") | {"result": dumped}

    async def _cancel(self, request: Request, params: Params) -> dict[str, Any]:
        """The task's status says whether it came in time."""
        task = self._asked(request, params)
        try:
            await self._client().submit_many([cancel_of(task.call)])
        except ToolrailError:
            raise MCPError(types.INTERNAL_ERROR, "The cancel was not confirmed.") from None
        return {}

    async def _update(self, request: Request, params: Params) -> dict[str, Any]:
        """No task asks for input: a client can't approve its own call."""
        self._asked(request, params)
        return {}

    async def _result(self, task: _Task) -> Result | None:
        with contextlib.suppress(ToolrailError, TimeoutError):  # the next poll tries again
            client, wait = self._client(), 0.0
            if not (task.followed and task.followed.is_on(client)):
                followed, wait = Followed(client, task.call, task.hear), FIRST_POLL_SECONDS
                [followed.pending] = await client.submit_many([task.call], on_notice=task.hear)
                task.followed = followed
                _keep(task)
            async with asyncio.timeout(wait):
                result = await task.followed.result()
            await send_receipts(client, [(task.followed.call, result)])
            _followed.pop(task.id, None)
            return result
        return None

    def _asked(self, request: Request, params: Params) -> _Task:
        if not is_wanted(request):
            needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "Declare tasks.", needed)
        task = self._opened(params.task_id)
        assert task.call.deadline
        if datetime.now(UTC) >= task.call.deadline:
            message = f"The task has expired. An operator can look up call {task.call.id!r}."
            raise MCPError(types.INVALID_PARAMS, message)
        return _followed.get(task.id, task)

    def _opened(self, id: str) -> _Task:
        try:
            # Bounded, since on stdio the key is no secret.
            packed = zlib.decompressobj().decompress(self._cipher.decrypt(id), 8 * MAX_CALL_BYTES)
            fields, created_at = jsontext.loads(packed.decode())
        except (InvalidToken, ValueError, zlib.error):
            raise MCPError(types.INVALID_PARAMS, "There is no such task.") from None
        call = validate_call(fields | {"principal": self._principal})
        return _Task(id, call, datetime.fromisoformat(created_at))


def _keep(task: _Task) -> None:
    _followed[task.id] = task
    if len(_followed) > MAX_FOLLOWED and (oldest := _followed.pop(next(iter(_followed)))).followed:
        oldest.followed.close()
