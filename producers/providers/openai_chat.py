"""Chat Completions: OpenAI, vLLM, Ollama, llama.cpp and others."""

from collections.abc import Iterator
from typing import Any

from ...contracts.dialects import tool_definition
from ..agent.model import Conversation, ToolCall, Turn
from .api import Api
from .history import Format, history
from .values import as_text, count, read_call

# Some servers say "stop" after a turn of calls.
_WHOLE = ("tool_calls", "stop")
# Some servers send these again in each chunk.
_SAID_ONCE = ("role", "id", "type", "name")


def _calls_in(message: Any) -> list[Any]:
    return message.get("tool_calls") or []


def _rebuild(text: str, calls: list[ToolCall]) -> Any:
    functions = [{"name": call.tool, "arguments": as_text(call.arguments)} for call in calls]
    tool_calls = [{"type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": text or None, "tool_calls": tool_calls}


_FORMAT = Format("openai-chat", "id", _calls_in, _rebuild)


def _request(conversation: Conversation, strict: bool) -> dict[str, Any]:
    body: dict[str, Any] = {"messages": list(_messages(conversation))}
    if tools := conversation.tools:
        body["tools"] = [tool_definition(tool, "openai-chat", strict=strict) for tool in tools]
        if (choice := conversation.tool_choice) in ("none", "required"):
            body["tool_choice"] = choice
        elif choice != "auto":
            body["tool_choice"] = {"type": "function", "function": {"name": choice}}
    if conversation.on_text is not None:
        body["stream_options"] = {"include_usage": True}
    return body


def _messages(conversation: Conversation) -> Iterator[Any]:
    if conversation.instructions:
        yield {"role": "system", "content": conversation.instructions}
    for entry in history(conversation, _FORMAT):
        if isinstance(entry, str):
            yield {"role": "user", "content": entry}
            continue
        if not entry.answers:
            entry.turn.pop("tool_calls", None)  # OpenAI rejects an empty list.
        yield entry.turn
        for label, answer in entry.answers:
            yield {"role": "tool", "tool_call_id": label, "content": answer.text}


def _read(completion: Any) -> Turn:
    choice, usage = completion["choices"][0], completion.get("usage")
    message, finish = choice["message"], choice.get("finish_reason")
    written = count(usage, "completion_tokens")
    return Turn(
        text=_text(message),
        calls=tuple(read_call(call["function"], "arguments") for call in _calls_in(message)),
        tokens=count(usage, "total_tokens") or count(usage, "prompt_tokens") + written,
        output_tokens=written,
        cache_read_tokens=count(usage, "prompt_tokens_details", "cached_tokens"),
        cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        cut_off=None if finish in _WHOLE else f"finish_reason is {finish!r}",
        native=_FORMAT.native(message),
    )


def _text(message: Any) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


class _Assembly:
    def __init__(self) -> None:
        self._message: dict[str, Any] = {"role": "assistant", "content": None}
        self._calls: dict[int | None, Any] = {}
        self._finish: str | None = None
        self._usage: Any = None

    def add(self, event: Any) -> str:
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._finish = choice.get("finish_reason") or self._finish
                delta = choice.get("delta") or {}
                for piece in delta.pop("tool_calls", None) or ():
                    self._add_to_call(piece)
                _extend(self._message, delta)
                return _text(delta)
        return ""

    def _add_to_call(self, piece: Any) -> None:
        index = piece.pop("index", None)
        call = self._calls.get(index)
        named = (piece.get("function") or {}).get("name")
        # Some servers give no index, or the same one to every call.
        if call is None or (named and (index is None or piece.get("id") not in _ids(call))):
            call = self._calls[index] = {"type": "function", "function": {}}
            self._message.setdefault("tool_calls", []).append(call)
        _extend(call, piece)

    def reply(self) -> Any:
        choice = {"message": self._message, "finish_reason": self._finish}
        return {"choices": [choice], "usage": self._usage}


def _ids(call: Any) -> tuple[str | None, ...]:
    """What a later piece of this call may give as its id."""
    return None, "", call.get("id")


def _extend(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for name, piece in delta.items():
        known = whole.get(name)
        if isinstance(known, dict) and isinstance(piece, dict):
            _extend(known, piece)
        elif piece is None or (known and (name in _SAID_ONCE or piece == "")):
            continue
        elif isinstance(known, str | list) and type(piece) is type(known):
            whole[name] += piece
        else:
            whole[name] = piece


API = Api(
    package="openai",
    client="AsyncOpenAI",
    resource="chat.completions",
    reply_name="a chat completion",
    request=_request,
    read=_read,
    assembly=_Assembly,
)
