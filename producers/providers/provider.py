"""A model by name, asked through its provider's SDK."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

from ...contracts.aliases import with_real_names
from ...contracts.jsontext import loads
from ...contracts.messages import ToolSpec
from ...contracts.names import tool_name
from ...infra.errors import ToolrailError
from ..agent.model import Conversation, ToolCall, Turn
from ..cutoff import why_cut_off
from . import anthropic_messages, openai_chat, openai_responses
from .api import Style
from .refusals import adapted
from .sdks import client_from_environment, import_sdk
from .values import is_transient, plain

_APIS = {
    "openai-chat": openai_chat.API,
    "openai": openai_responses.API,
    "anthropic": anthropic_messages.API,
}
_NOT_OPTIONS = {"input", "messages", "model", "stream", "tool_choice", "tools"}
_MAX_STYLES = 256  # one that is forgotten costs a few refused requests


class Provider:
    """A model behind Chat Completions, Responses or Anthropic Messages.

    `name` is `openai:NAME`, `anthropic:NAME` or `openai-chat:NAME`. `strict` has the provider hold
    the model to the schemas. `options` go into each request's body. `sdk` is a ready async client.
    """

    def __init__(
        self,
        name: str,
        *,
        strict: bool = False,
        options: Mapping[str, Any] | None = None,
        sdk: Any = None,
    ) -> None:
        route, _, self._model = name.partition(":")
        if route not in _APIS or not self._model:
            raise ToolrailError(
                f"Unknown model {name!r}. Write anthropic:NAME, openai:NAME, "
                "or openai-chat:NAME for another server that speaks Chat Completions."
            )
        self._options = dict(options or {})
        if taken := sorted(_NOT_OPTIONS.intersection(self._options)):
            raise ToolrailError(f"Take {', '.join(taken)} out of options: the agent sets that.")
        self._api = _APIS[route]
        self._strict = strict
        self._package = import_sdk(self._api)
        self._sdk = client_from_environment(self._api) if sdk is None else sdk
        self._resource = attrgetter(self._api.resource)(self._sdk)
        self._styles: dict[tuple[str, ...], Style] = {}  # as refusals have shaped them, by tools

    @property
    def max_tools(self) -> int | None:
        return self._api.max_tools

    async def respond(self, conversation: Conversation) -> Turn:
        tools = {tool.name: tool for tool in conversation.all_tools or conversation.tools}
        turn = await self._ask(conversation, tuple(tools))
        if cut_off := turn.cut_off or why_cut_off(turn.calls, tools.values()):
            # Half a turn can't go back as it is: its thinking may have no signature.
            return replace(turn, cut_off=cut_off, native=None)
        calls = tuple(_with_real_names(call, tools) for call in turn.calls)
        return replace(turn, calls=calls, native=turn.native | {"model": self._model})

    async def _ask(self, conversation: Conversation, tools: tuple[str, ...]) -> Turn:
        strict = frozenset(tools if self._strict else ())
        style = Style(model=self._model, options=self._options, strict=strict)
        style = self._styles.get(tools, style)
        while True:
            request = plain(self._api.request(conversation, style))
            try:
                return await self._send(request, conversation)
            except self._package.BadRequestError as error:
                if not (other := adapted(style, request, error.response.text)):
                    raise
            if len(self._styles) >= _MAX_STYLES:
                self._styles.clear()
            style = self._styles[tools] = other

    async def _send(self, request: dict[str, Any], conversation: Conversation) -> Turn:
        # With no time-out named, Anthropic's SDK refuses a large max_tokens for some models.
        request = request | {"model": self._model, "timeout": self._sdk.timeout}
        request["extra_body"] = self._options
        tools = conversation.all_tools or conversation.tools
        try:
            if conversation.on_text is None:
                # Raw, because the SDK's objects add fields and merge repeated ones.
                response = await self._resource.with_raw_response.create(**request)
                return await self._read_whole(response.http_response)
            async with await self._resource.create(**request, stream=True) as stream:
                return await self._read_stream(stream, conversation.on_text, tools)
        except self._package.APIConnectionError as error:
            raise ToolrailError(
                f"No answer from {self._sdk.base_url.netloc.decode()} ({error.message}) "
                f"Check {self._api.package.upper()}_BASE_URL."
            ) from error

    async def _read_whole(self, response: Any) -> Turn:
        await response.aread()
        with self._reading(response.text):
            return self._api.read(loads(response.text))

    async def _read_stream(
        self, stream: Any, on_text: Callable[[str], object], tools: Iterable[ToolSpec]
    ) -> Turn:
        import httpx2  # comes with either SDK

        if stream.response.headers.get("content-type", "").startswith("application/json"):
            turn = await self._read_whole(stream.response)  # The server does not stream.
            if turn.text:
                on_text(turn.text)
            return turn
        assembly, broken = self._api.assembly({tool.name for tool in tools}), None
        transient = False
        while True:
            try:
                event = await anext(stream)
            except StopAsyncIteration:
                break
            except (self._package.APIError, httpx2.RequestError, ValueError) as error:
                broken = f"the stream broke: {str(error)[:300] or type(error).__name__}"
                dropped = isinstance(error, self._package.APIConnectionError | httpx2.RequestError)
                transient = dropped or is_transient(getattr(error, "body", None))
                break
            with self._reading(event):
                text = assembly.add(event.to_dict(warnings=False))
            if text:
                on_text(text)
        reply = assembly.reply()
        with self._reading(reply):
            # Encoding joins a surrogate pair whose halves came in two events.
            turn = self._api.read(json.loads(json.dumps(reply)))
        cut_off = broken or turn.cut_off or assembly.cut_off()
        return replace(turn, cut_off=cut_off, is_transient=transient or turn.is_transient)

    @contextlib.contextmanager
    def _reading(self, reply: object) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ToolrailError(
                f"The reply is not {self._api.reply_name}: {str(reply)[:300]!r}"
            ) from error


def _with_real_names(call: ToolCall, tools: Mapping[str, ToolSpec]) -> ToolCall:
    spec = tools.get(tool_name(call.tool))
    return ToolCall(call.tool, with_real_names(spec.input_schema, call.arguments)) if spec else call
