"""Answering one principal's MCP requests, on any transport."""

import asyncio
import itertools
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from ...contracts.aliases import with_real_names
from ...contracts.messages import Call, CatalogEntry, Notice, Principal, Result
from ...contracts.names import tool_name
from ...contracts.records import validate_call
from ...infra.errors import Unreachable
from ...producers import Client, SendFailed, StillPending
from ...producers.repeats import Followed, is_final, send_receipts
from ..gateway.waiting import unless
from . import answers, requests, tasks
from .digits import AS_WRITTEN

log = logging.getLogger("toolrail")

WATCH_SECONDS = 0.5  # between looks at the catalog, which is in memory
NOTICE_STEP = 2**-10
_VERSION = version("toolrail")

Request = ServerRequestContext[Any, Any]


class Handlers:
    """`client` raises Unreachable if there is none. On `closing`, all who wait are answered."""

    def __init__(
        self,
        client: Callable[[], Client],
        principal: Principal | None,
        *,
        wait_seconds: float,
        closing: asyncio.Event,
        secret: bytes = b"",
    ) -> None:
        self._client, self._principal = client, principal
        self._wait_seconds, self._closing = wait_seconds, closing
        self._who = (principal.tenant, principal.id) if principal else None
        self._tasks = tasks.Tasks(client, self._entry, principal, secret)

    def server(self) -> Server[Any]:
        server = Server(
            "toolrail",
            version=_VERSION,
            get_tool_input_schema=lambda name: getattr(self._entry(name), "input_schema", None),
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
            on_subscriptions_listen=self.listen,
        )
        self._tasks.serve_on(server)
        return server

    async def list_tools(self, request: Request, params: object) -> types.ListToolsResult:
        try:
            entries = await self._client().tools()
        except Unreachable as error:
            log.warning("can't list the tools: %s", error)  # it names the servers
            raise MCPError(types.INTERNAL_ERROR, "Kafka does not answer.") from None
        return types.ListToolsResult(tools=[*map(answers.definition, _lowest(entries))])

    async def call_tool(self, request: Request, params: types.CallToolRequestParams) -> Any:
        given = (params.meta or {}).get(answers.ID)
        call = self._call(params, given)
        with (
            requests.turns.joined((self._who, tool_name(call.tool))) as member,
            requests.waiting((self._who, request.request_id)) as abandoned,
        ):
            if given is None and not self._reads(call):  # a call with an id has said which it is
                call = call.model_copy(update={"model_turn": member.turn})
            answer, result = await self._answer(call, request, abandoned, is_new=given is None)
            member.is_answered = result is not None and is_final(result)
        return answer

    def cancelled(self, request_id: object) -> None:
        """Before the protocol of 2026, an HTTP client says so in a request of its own."""
        requests.abandon((self._who, request_id))

    async def _answer(
        self, call: Call, request: Request, abandoned: asyncio.Event, *, is_new: bool
    ) -> tuple[types.CallToolResult | dict[str, Any], Result | None]:
        until, reads = time.monotonic() + self._wait_seconds, self._reads(call)
        notices = asyncio.Queue[Notice]()
        try:
            followed = Followed(client := self._client(), call, notices.put_nowait)
            [followed.pending] = await client._submit_or_answer(
                [call], on_notice=notices.put_nowait, new=[call.id] if is_new else []
            )
        except SendFailed as error:
            log.warning("%s", error)
            return answers.unanswered(call.id, reads=reads, confirmed=False), None
        except Unreachable as error:
            log.warning("call %r was not sent: %s", call.id, error)
            return answers.not_sent(call.id, may_be_resend=not is_new), None
        result = asyncio.create_task(followed.result())
        try:
            ends = asyncio.wait([result]), self._closing.wait(), abandoned.wait()
            left = max(0, until - time.monotonic())
            asking = await unless(_relay(notices, request), *ends, seconds=left)
            heard = result.result() if result.done() else None
        except StillPending:  # the client has closed
            asking = heard = None
        finally:
            result.cancel()
            followed.close()
        if (
            not heard
            and tasks.is_wanted(request)
            and (task := self._tasks.create(followed.call, asking))
        ):
            return task, None
        if asking and asking.kind == "awaiting_approval" and not heard:
            return answers.awaiting(asking), None
        if heard is None or abandoned.is_set():
            return answers.unanswered(followed.call.id, reads=reads, confirmed=True), None
        await send_receipts(client, [(followed.call, heard)])
        return answers.finished(heard, self._entry(call.tool)), heard

    async def listen(
        self, request: Request, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        bus = InMemorySubscriptionBus()
        stream, changes = ListenHandler(bus), self.changes(self.offered())

        async def publish() -> None:
            async for _ in changes:
                await bus.publish(ToolsListChanged())
            stream.close()

        publishing = asyncio.create_task(publish())
        try:
            return await stream(request, params)
        finally:
            publishing.cancel()

    def offered(self) -> list[CatalogEntry] | None:
        try:
            return _lowest(self._client()._catalog.entries())
        except Unreachable:
            return None

    async def changes(self, known: list[CatalogEntry] | None) -> AsyncIterator[None]:
        while not await unless(self._closing.wait(), seconds=WATCH_SECONDS):
            if (now := self.offered()) not in (None, known):
                known = now
                yield

    def _call(self, params: types.CallToolRequestParams, id: object) -> Call:
        arguments = (params.meta or {}).get(AS_WRITTEN, params.arguments)
        if entry := self._entry(params.name):
            arguments = with_real_names(entry.input_schema, arguments)
        fields = {"tool": params.name, "arguments": arguments, "principal": self._principal}
        try:
            return validate_call(fields | {"id": str(uuid.uuid4()) if id is None else id})
        except ValueError as error:
            raise MCPError(types.INVALID_PARAMS, f"Nothing was sent. {error}.") from None

    def _entry(self, name: str) -> CatalogEntry | None:
        try:
            found = self._client()._catalog.find(tool_name(name), None)
        except Unreachable:
            return None
        return found[0] if found else None

    def _reads(self, call: Call) -> bool:
        entry = self._entry(call.tool)
        return entry is not None and entry.effect == "read"


def _lowest(entries: list[CatalogEntry]) -> list[CatalogEntry]:
    """MCP has no versions, and a call that names none goes to the lowest."""
    return [next(same) for _, same in itertools.groupby(entries, lambda entry: entry.name)]


async def _relay(notices: asyncio.Queue[Notice], request: Request) -> Notice:
    """Report notices as progress, up to one that asks for approval, or that calls for a task.

    MCP's count must grow. Other notices add very little to it, to stay below the tool's next.
    """
    count, total = 0.0, None
    ends = ("awaiting_approval", "deferred") if tasks.is_wanted(request) else ("awaiting_approval",)
    while (notice := await notices.get()).kind not in ends:
        count, total = max(notice.done or 0, count + NOTICE_STEP), notice.total or total
        message = " ".join(filter(None, (notice.message, notice.preview)))
        await request.session.report_progress(count, total, message=message or None)
    return notice
