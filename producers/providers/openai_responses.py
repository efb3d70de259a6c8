"""OpenAI's Responses API, with nothing stored by the provider."""

from collections.abc import Collection, Iterator
from typing import Any

from ...contracts.dialects import tool_definition
from ..agent.model import Conversation, ToolCall, Turn
from .api import Api, Style
from .history import Format, history
from .values import as_text, count, is_transient, mend_arguments, output_tokens, read_call


def _calls_in(output: Any) -> list[Any]:
    return [item for item in output if item.get("type") == "function_call"]


def _rebuild(text: str, calls: list[ToolCall]) -> Any:
    said = [{"role": "assistant", "content": text}] if text else []
    return said + [
        {"type": "function_call", "name": call.tool, "arguments": as_text(call.arguments)}
        for call in calls
    ]


_FORMAT = Format("openai", "call_id", _calls_in, _rebuild)


def _request(conversation: Conversation, style: Style) -> dict[str, Any]:
    body: dict[str, Any] = {
        "input": list(_items(conversation, style.model)),
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    if conversation.instructions:
        body["instructions"] = conversation.instructions
    if tools := conversation.tools:
        body["tools"] = [
            tool_definition(tool, "openai", strict=tool.name in style.strict) for tool in tools
        ]
        if (choice := conversation.tool_choice) in ("none", "required"):
            body["tool_choice"] = choice
        elif choice != "auto":
            body["tool_choice"] = {"type": "function", "name": choice}
    return body


def _items(conversation: Conversation, model: str) -> Iterator[Any]:
    for entry in history(conversation, _FORMAT, model):
        if isinstance(entry, str):
            yield {"role": "user", "content": entry}
            continue
        for call in _calls_in(entry.turn):
            mend_arguments(call)
        yield from entry.turn
        for label, answer in entry.answers:
            yield {"type": "function_call_output", "call_id": label, "output": answer.text}


def _read(response: Any) -> Turn:
    output, usage = response["output"], response.get("usage")
    parts = [part for item in output if item.get("type") == "message" for part in item["content"]]
    written = output_tokens(usage, "input_tokens", "output_tokens")
    return Turn(
        text="".join(part.get("text") or part.get("refusal") or "" for part in parts),
        calls=tuple(read_call(call, "arguments") for call in _calls_in(output)),
        tokens=count(usage, "total_tokens") or count(usage, "input_tokens") + written,
        output_tokens=written,
        cache_read_tokens=count(usage, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
        cut_off=_cut_off(response),
        is_transient=is_transient(response.get("error")),
        native=_FORMAT.native(output),
    )


def _cut_off(response: Any) -> str | None:
    if (status := response.get("status")) != "completed":
        details = response.get("incomplete_details") or response.get("error") or {}
        why = details.get("reason") or details.get("message")
        return f"status is {status!r}" + (f": {why}" if why else "")
    for call in _calls_in(response["output"]):
        if (status := call.get("status")) in ("incomplete", "in_progress"):
            return f"a call's status is {status!r}"
    return None


class _Assembly:
    def __init__(self, tools: Collection[str] = ()) -> None:
        self._text: list[str] = []
        self._items: list[Any] = []
        self._final: Any = None
        self._begun: set[int | None] = set()  # the places of calls in the output

    def add(self, event: Any) -> str:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._text.append(event["delta"])
                return self._text[-1]
            case "response.output_item.added" if _calls_in([event["item"]]):
                self._begun.add(event.get("output_index"))
            case "response.function_call_arguments.delta" if "output_index" in event:
                self._begun.add(event["output_index"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._final = event["response"]
            case "error":
                self._final = {**self.reply(), "status": "failed", "error": event}
        return ""

    def reply(self) -> Any:
        if self._final is None:
            return {"output": [{"type": "message", "content": [{"text": "".join(self._text)}]}]}
        return {**self._final, "output": self._final.get("output") or self._items}

    def cut_off(self) -> str | None:
        lacks = len(_calls_in(self.reply()["output"])) < len(self._begun)
        return "a call was begun and not ended" if lacks else None


API = Api(
    package="openai",
    client="AsyncOpenAI",
    resource="responses",
    reply_name="a response",
    request=_request,
    read=_read,
    assembly=_Assembly,
)
