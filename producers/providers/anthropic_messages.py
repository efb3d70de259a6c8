"""Anthropic's Messages API."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from ...contracts.dialects import tool_definition
from ...contracts.messages import ToolSpec
from ..agent.model import Conversation, ToolCall, Turn
from .api import Api, Style
from .history import Format, history
from .values import as_object, count, read_call

_WHOLE = ("tool_use", "end_turn", "stop_sequence")
_MAX_TOKENS = 16_384  # thinking counts too, and newer models think unasked
_CACHED = {"type": "ephemeral"}
# What the strict tools of one request may have in all.
_STRICT_LIMITS = Counter(tools=20, optional=24, unions=16)


def _calls_in(content: Any) -> list[Any]:
    return [block for block in content if block["type"] == "tool_use"]


def _rebuild(text: str, calls: list[ToolCall]) -> Any:
    uses = [{"type": "tool_use", "name": call.tool, "input": call.arguments} for call in calls]
    return [{"type": "text", "text": text}, *uses]


_FORMAT = Format("anthropic", "id", _calls_in, _rebuild)


def _request(conversation: Conversation, style: Style) -> dict[str, Any]:
    max_tokens = _MAX_TOKENS + count(style.options, "thinking", "budget_tokens")
    body: dict[str, Any] = {
        "messages": _messages(conversation, style.model),
        "max_tokens": max_tokens,
    }
    if conversation.instructions:
        body["system"] = conversation.instructions
    if tools := list(_tools(conversation.all_tools or conversation.tools, style.strict)):
        tools[-1]["cache_control"] = _CACHED
        body["tools"] = tools
        if (choice := conversation.tool_choice) in ("none", "required"):
            body["tool_choice"] = {"type": "none" if choice == "none" else "any"}
        elif choice != "auto":
            body["tool_choice"] = {"type": "tool", "name": choice}
    return body


def _tools(specs: tuple[ToolSpec, ...], strict: Collection[str]) -> Iterator[dict[str, Any]]:
    spent: Counter[str] = Counter()
    for spec in specs:
        tool = tool_definition(spec, "anthropic", strict=spec.name in strict)
        if tool.get("strict"):
            total = spent + Counter(tools=1) + _complexity(tool["input_schema"])
            if total <= _STRICT_LIMITS:
                spent = total
            else:
                tool = tool_definition(spec, "anthropic")
        yield tool


def _complexity(schema: dict[str, Any]) -> Counter[str]:
    fields = schema.get("properties", {})
    own = Counter(
        optional=len(fields) - len(schema.get("required", ())),
        unions=int("anyOf" in schema or isinstance(schema.get("type"), list)),
    )
    children = [*fields.values(), *schema.get("anyOf", ()), schema.get("items")]
    return sum(map(_complexity, filter(None, children)), own)


def _messages(conversation: Conversation, model: str) -> list[Any]:
    messages: list[Any] = []
    for role, block in _blocks(conversation, model):
        if block["type"] == "text" and not block["text"].strip():
            continue  # It would be rejected.
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"].append(block)
    if messages:
        messages[-1]["content"][-1]["cache_control"] = _CACHED
    return messages


def _blocks(conversation: Conversation, model: str) -> Iterator[tuple[str, Any]]:
    for entry in history(conversation, _FORMAT, model):
        if isinstance(entry, str):
            yield "user", {"type": "text", "text": entry}
            continue
        for call in _calls_in(entry.turn):
            call["input"] = as_object(call.get("input")) or {}
        for block in entry.turn:
            yield "assistant", block
        for label, answer in entry.answers:
            result = {"tool_use_id": label, "content": answer.text, "is_error": answer.is_error}
            yield "user", {"type": "tool_result", **result}


def _read(message: Any) -> Turn:
    content, usage, stop = message["content"], message.get("usage"), message.get("stop_reason")
    written = count(usage, "output_tokens")
    cache_read = count(usage, "cache_read_input_tokens")
    cache_write = count(usage, "cache_creation_input_tokens")
    return Turn(
        text="".join(block["text"] for block in content if block["type"] == "text"),
        calls=tuple(read_call(call, "input") for call in _calls_in(content)),
        tokens=count(usage, "input_tokens") + cache_read + cache_write + written,
        output_tokens=written,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        cut_off=None if stop in _WHOLE else f"stop_reason is {stop!r}",
        native=_FORMAT.native(content),
    )


class _Assembly:
    """Keeps a call's input as raw text. The SDK's own helper completes JSON that was cut off."""

    def __init__(self, tools: Collection[str] = ()) -> None:
        self._blocks: dict[int, Any] = {}
        self._inputs: dict[int, str] = {}
        self._usage: dict[str, Any] = {}
        self._stop: str | None = None
        self._ended = False
        self._open: set[int] = set()  # blocks

    def add(self, event: Any) -> str:
        usage = event.get("message", event).get("usage") or {}
        self._usage |= {name: value for name, value in usage.items() if value is not None}
        match event.get("type"):
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                self._open.add(event["index"])
                return str(event["content_block"].get("text") or "")
            case "content_block_delta":
                return self._extend(event["index"], event["delta"])
            case "content_block_stop":
                self._open.discard(event.get("index"))
            case "message_delta":
                self._stop = event["delta"].get("stop_reason") or self._stop
            case "message_stop":
                self._ended = True
        return ""

    def _extend(self, index: int, delta: Any) -> str:
        block = self._blocks[index]
        match delta.pop("type"):
            case "input_json_delta":
                self._inputs[index] = self._inputs.get(index, "") + delta["partial_json"]
            case "citations_delta":
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case _:
                for name, piece in delta.items():
                    block[name] = (
                        (block.get(name) or "") + piece if isinstance(piece, str) else piece
                    )
        return str(delta.get("text") or "")

    def reply(self) -> Any:
        for index, text in self._inputs.items():
            if text:
                block = self._blocks[index]
                block["input"] = text if block["type"] == "tool_use" else as_object(text)
        stop = self._stop if self._ended else None
        return {"content": list(self._blocks.values()), "usage": self._usage, "stop_reason": stop}

    def cut_off(self) -> str | None:
        for index in self._open:
            is_call = self._blocks[index]["type"] == "tool_use"
            if is_call and as_object(self._inputs.get(index)) is None:
                return "a call was begun and not ended"
        return None


API = Api(
    package="anthropic",
    client="AsyncAnthropic",
    resource="messages",
    reply_name="a message",
    request=_request,
    read=_read,
    assembly=_Assembly,
)
