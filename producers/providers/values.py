"""Reading and writing what models put in a turn."""

import json
from typing import Any

from ...contracts.jsontext import first_repeated, loads
from ...infra.errors import ToolrailError
from ..agent.model import ToolCall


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
