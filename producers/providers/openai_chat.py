"""Chat Completions, through OpenAI's SDK."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import openai

from ...contracts.jsontext import loads
from ...infra.errors import ToolrailError
from ..agent.model import Conversation, ToolCall, Turn
from .repeats import first_repeated

# Some servers say "stop" after a turn of calls.
_WHOLE = ("tool_calls", "stop")


class OpenAIChat:
    def __init__(self, name: str) -> None:
        self._name = name
        try:
            self._sdk = openai.AsyncOpenAI()
        except openai.OpenAIError:
            raise ToolrailError(
                "Set OPENAI_API_KEY. For a server of your own set OPENAI_BASE_URL too, "
                "and any key if it needs none."
            ) from None

    async def respond(self, conversation: Conversation) -> Turn:
        try:
            # Raw, because the SDK's objects add fields and merge repeated ones.
            response = await self._sdk.chat.completions.with_raw_response.create(
                model=self._name,
                messages=_encodable(list(_messages(conversation))),
                tools=list(_tools(conversation)) or openai.omit,
            )
        except openai.APIConnectionError as error:
            raise ToolrailError(
                f"No answer from {self._sdk.base_url.netloc.decode()} ({error.message}) "
                "Check OPENAI_BASE_URL."
            ) from error
        body = response.http_response.text
        try:
            return _read_turn(loads(body), conversation)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ToolrailError(f"The reply is not a chat completion: {body[:300]!r}") from error


def _tools(conversation: Conversation) -> Iterator[Any]:
    for tool in conversation.tools:
        function = {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.input_schema,
        }
        yield {"type": "function", "function": function}


def _messages(conversation: Conversation) -> Iterator[Any]:
    if conversation.instructions:
        yield {"role": "system", "content": conversation.instructions}
    yield {"role": "user", "content": conversation.prompt}
    for step in conversation.steps:
        yield step.turn.native
        for call, answer in zip(step.turn.native["tool_calls"], step.answers, strict=True):
            yield {"role": "tool", "tool_call_id": call["id"], "content": answer.text}


def _encodable(value: Any) -> Any:
    """A model can write half of a surrogate pair, which the SDK can't send back."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _read_turn(completion: Any, conversation: Conversation) -> Turn:
    choice = completion["choices"][0]
    message, finish = choice["message"], choice.get("finish_reason")
    calls = message.get("tool_calls") or []
    _relabel(calls, conversation)
    usage = completion.get("usage") or {}
    parts = (usage.get("prompt_tokens") or 0) + (usage.get("completion_tokens") or 0)
    return Turn(
        text=_text(message.get("content") or message.get("refusal") or ""),
        calls=tuple(_read_call(call["function"]) for call in calls),
        tokens=int(usage.get("total_tokens") or parts),
        cut_off=None if finish in _WHOLE else f"finish_reason is {finish!r}",
        native=message,
    )


def _read_call(function: Any) -> ToolCall:
    # Only where a server sends the arguments as an object. Text reaches the worker as it is.
    if (path := first_repeated(function)) is not None:
        raise ToolrailError(f"It gave {path} more than once, so no call of that turn was run.")
    return ToolCall(str(function.get("name") or ""), function.get("arguments"))


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def _relabel(calls: list[Any], conversation: Conversation) -> None:
    """Replace ids that are empty or reused, so that each answer names exactly one call."""
    used = {call["id"] for step in conversation.steps for call in step.turn.native["tool_calls"]}
    spare = (f"call{number:05}" for number in itertools.count(1))
    for call in calls:
        label = call.get("id")
        while not isinstance(label, str) or not label or label in used:
            label = next(spare)
        call["id"] = label
        used.add(label)
