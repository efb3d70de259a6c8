"""Reading and writing what models put in a turn."""

import json
from typing import Any

from ...contracts.jsontext import first_repeated, loads
from ...infra.errors import ToolrailError
from ..agent.model import ToolCall

_TRANSIENT = {
    *("overloaded_error", "api_error", "timeout_error", "rate_limit_error"),  # Anthropic's
    *("server_error", "server_is_overloaded", "rate_limit_exceeded"),  # OpenAI's
    *("429", "500", "502", "503", "504", "529"),  # of servers that give a status as the code
}


def plain(value: Any) -> Any:
    """A model can write NaN or half of a surrogate pair, which an SDK can't send back."""
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
    return json.loads(text, parse_constant=str)


def read_call(call: Any, arguments: str) -> ToolCall:
    # Only where the arguments come as an object. Text reaches the worker as it is.
    if (path := first_repeated(call)) is not None:
        raise ToolrailError(f"It gave {path} more than once, so no call of that turn was run.")
    return ToolCall(str(call.get("name") or ""), call.get(arguments))


def as_object(arguments: Any) -> dict[str, Any] | None:
    try:
        value = loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def as_text(arguments: Any) -> str:
    """Some servers parse the calls of earlier turns, and fail on what is not an object."""
    return json.dumps(plain(as_object(arguments) or {}), ensure_ascii=False)


def count(usage: Any, *path: str) -> int:
    """A token count. Servers leave out any of them."""
    for name in path:
        usage = (usage or {}).get(name)
    return int(usage or 0)


def mend_arguments(call: dict[str, Any]) -> None:
    """For a call that goes back in the history. Its answer says what was wrong with it."""
    if as_object(call.get("arguments")) is None:
        call["arguments"] = "{}"


def output_tokens(usage: Any, read: str, written: str) -> int:
    """Gemini counts its thinking only in the total, and bills it as output."""
    rest = count(usage, "total_tokens") - count(usage, read) if count(usage, read) else 0
    return max(count(usage, written), rest)


def is_transient(error: Any) -> bool:
    """Whether an error inside a reply is one that the SDKs retry when it comes as a status."""
    if not isinstance(error, dict):
        return False
    kinds = {str(error.get(name)) for name in ("type", "code")}
    return bool(kinds & _TRANSIENT) or is_transient(error.get("error"))
