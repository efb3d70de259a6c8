"""A model by name, asked through its provider's SDK."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

from ...contracts.jsontext import loads
from ...contracts.messages import ToolSpec
from ...infra.errors import ToolrailError
from ..agent.model import Conversation, Turn
from ..cutoff import why_cut_off
from . import anthropic_messages, openai_chat, openai_responses
from .sdks import client_from_environment, import_sdk
from .values import plain

_APIS = {
    "openai-chat": openai_chat.API,
    "openai": openai_responses.API,
    "anthropic": anthropic_messages.API,
}
_NOT_OPTIONS = {"input", "messages", "model", "stream", "tool_choice", "tools"}


class Provider:
    """A model behind Chat Completions, Responses or Anthropic Messages.

    `name` is `openai-chat:NAME`, `openai:NAME` or `anthropic:NAME`. `strict` has the provider hold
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
                "or openai-chat:NAME for any server that speaks Chat Completions."
            )
        self._options = dict(options or {})
        if taken := sorted(_NOT_OPTIONS.intersection(self._options)):
            raise ToolrailError(f"Take {', '.join(taken)} out of options: the agent sets that.")
        self._api = _APIS[route]
        self._strict = strict
        self._package = import_sdk(self._api)
        self._sdk = client_from_environment(self._api) if sdk is None else sdk
        self._resource = attrgetter(self._api.resource)(self._sdk)

    async def respond(self, conversation: Conversation) -> Turn:
        request = plain(self._api.request(conversation, self._strict))
        request |= {"model": self._model, "extra_body": self._options}
        tools = conversation.all_tools or conversation.tools
        try:
            if conversation.on_text is None:
                # Raw, because the SDK's objects add fields and merge repeated ones.
                response = await self._resource.with_raw_response.create(**request)
                turn = await self._read_whole(response.http_response)
            else:
                async with await self._resource.create(**request, stream=True) as stream:
                    turn = await self._read_stream(stream, conversation.on_text, tools)
        except self._package.APIConnectionError as error:
            raise ToolrailError(
                f"No answer from {self._sdk.base_url.netloc.decode()} ({error.message}) "
                f"Check {self._api.package.upper()}_BASE_URL."
            ) from error
        turn = replace(turn, cut_off=turn.cut_off or why_cut_off(turn.calls, tools))
        # Half a turn can't go back as it is: its thinking may have no signature.
        return replace(turn, native=None) if turn.cut_off else turn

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
        while True:
            try:
                event = await anext(stream)
            except StopAsyncIteration:
                break
            except (self._package.APIError, httpx2.RequestError, ValueError) as error:
                broken = f"the stream broke: {str(error)[:300] or type(error).__name__}"
                break
            with self._reading(event):
                text = assembly.add(event.to_dict(warnings=False))
            if text:
                on_text(text)
        reply = assembly.reply()
        with self._reading(reply):
            # Encoding joins a surrogate pair whose halves came in two events.
            turn = self._api.read(json.loads(json.dumps(reply)))
        return replace(turn, cut_off=broken or turn.cut_off or assembly.cut_off())

    @contextlib.contextmanager
    def _reading(self, reply: object) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ToolrailError(
                f"The reply is not {self._api.reply_name}: {str(reply)[:300]!r}"
            ) from error
