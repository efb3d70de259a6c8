"""Chat Completions: OpenAI, vLLM, Ollama, llama.cpp and others."""

from collections.abc import Collection, Iterator
from typing import Any

from ...contracts.dialects import tool_definition
from ..agent.model import Conversation, ToolCall, Turn
from ..cutoff import is_unfinished
from .api import Api, Style
from .history import Format, history
from .values import as_object, as_text, count, mend_arguments, output_tokens, read_call

# Some servers say "stop" after a turn of calls.
_WHOLE = ("tool_calls", "stop")
# Some servers send these again in each chunk.
_SAID_ONCE = ("role", "id", "type")


def _calls_in(message: Any) -> list[Any]:
    return message.get("tool_calls") or []


def _rebuild(text: str, calls: list[ToolCall]) -> Any:
    functions = [{"name": call.tool, "arguments": as_text(call.arguments)} for call in calls]
    tool_calls = [{"type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": text or None, "tool_calls": tool_calls}


_FORMAT = Format("openai-chat", "id", _calls_in, _rebuild)


def _request(conversation: Conversation, style: Style) -> dict[str, Any]:
    body: dict[str, Any] = {"messages": list(_messages(conversation, style))}
    if tools := conversation.tools:
        body["tools"] = [
            tool_definition(tool, "openai-chat", strict=tool.name in style.strict) for tool in tools
        ]
        if (choice := conversation.tool_choice) in ("none", "required"):
            body["tool_choice"] = choice
        elif choice != "auto":
            body["tool_choice"] = {"type": "function", "function": {"name": choice}}
    if conversation.on_text is not None:
        body["stream_options"] = {"include_usage": True}
    return body


def _messages(conversation: Conversation, style: Style) -> Iterator[Any]:
    if conversation.instructions:
        yield {"role": "system", "content": conversation.instructions}
    follows_tool = False
    for entry in history(conversation, _FORMAT, style.model):
        if isinstance(entry, str):
            if follows_tool and style.alternates:
                yield {"role": "assistant", "content": "I have the results."}
            follows_tool = False
            yield {"role": "user", "content": entry}
            continue
        follows_tool = bool(entry.answers)
        for call in _calls_in(entry.turn):
            mend_arguments(call["function"])
        if not entry.answers:
            entry.turn.pop("tool_calls", None)  # OpenAI rejects an empty list.
        yield entry.turn
        for label, answer in entry.answers:
            yield {"role": "tool", "tool_call_id": label, "content": answer.text}


def _read(completion: Any) -> Turn:
    choice, usage = completion["choices"][0], completion.get("usage")
    message, finish = choice["message"], choice.get("finish_reason")
    written = output_tokens(usage, "prompt_tokens", "completion_tokens")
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


class _Call:
    """A name may come in pieces, or whole in each chunk, or as all that there is of it so far."""

    def __init__(self, tools: Collection[str]) -> None:
        self._tools = tools
        self.fields: dict[str, Any] = {"type": "function", "function": {}}
        self.is_echo = False  # it may be only the name of the call before it, said once more
        self._merged = self._joined = ""  # the name without, and with, what may be repeats

    @property
    def arguments(self) -> Any:
        return self.fields["function"].get("arguments")

    @property
    def is_ambiguous(self) -> bool:
        names = {self._merged, self._joined}
        return len(names) > 1 and all(name in self._tools for name in names)

    def add(self, piece: Any) -> None:
        if name := (piece.get("function") or {}).pop("name", None):
            self._merged = name if name.startswith(self._merged) else self._merged + name
            self._joined += name
        _extend(self.fields, piece)
        is_joined = self._joined in self._tools
        self.fields["function"]["name"] = self._joined if is_joined else self._merged

    def is_followed_by(self, piece: Any) -> bool:
        """Whether the piece begins another call. Some servers give no index, or the same to all."""
        if not (name := (piece.get("function") or {}).get("name")):
            return False
        if id := piece.get("id"):
            goes_on = not self.arguments and self._joined + name in self._tools
            return id != self.fields.get("id") and not goes_on
        return as_object(self.arguments) is not None


class _Assembly:
    def __init__(self, tools: Collection[str] = ()) -> None:
        self._tools = tools
        self._message: dict[str, Any] = {"role": "assistant", "content": None}
        self._calls: list[_Call] = []
        self._at: dict[int | None, _Call] = {}  # by index
        self._interleaved = False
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
        call = self._at.get(index)
        if call is None or call.is_followed_by(piece):
            before, call = call, _Call(self._tools)
            if before and not piece.get("id"):
                call.is_echo = piece["function"]["name"] == before.fields["function"]["name"]
            self._at[index] = call
            self._calls.append(call)
        self._interleaved |= call is not self._calls[-1]
        call.add(piece)

    def reply(self) -> Any:
        calls = [call.fields for call in self._calls if call.arguments or not call.is_echo]
        message = self._message | ({"tool_calls": calls} if calls else {})
        choice = {"message": message, "finish_reason": self._finish}
        return {"choices": [choice], "usage": self._usage}

    def cut_off(self) -> str | None:
        if any(call.is_ambiguous for call in self._calls):
            return "the pieces of a call's name spell two tools"
        if self._interleaved and any(is_unfinished(call.arguments) for call in self._calls):
            return "a call's arguments are not JSON"  # any of them may have been the last written
        return None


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
    max_tools=128,
)
