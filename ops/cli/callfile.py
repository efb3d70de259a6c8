"""Reading the file of `toolrail submit`: JSON Lines, or a JSON array."""

import hashlib
import json
from codecs import BOM_UTF8
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ...contracts.bounds import MAX_DEPTH
from ...contracts.jsontext import deeper_than, first_repeated, loads, printable
from ...contracts.messages import Call, Principal
from ...contracts.records import validate_call, validate_written
from ...infra.errors import ToolrailError

MAX_PROBLEMS = 20  # a file with more is most likely of another format

_WHOLE = "the array"
_FORMS = (
    'it is no call. Write each call as {"id": ..., "tool": ..., "arguments": ...} '
    "or as OpenAI or Anthropic send a tool call"
)


class Line(NamedTuple):
    place: str  # "line 3", or in an array "call 3"
    call: Call
    has_own_id: bool


def read_calls(data: bytes, principal: Principal | None) -> list[Line]:
    """Read every line, or raise an error that names those that can't be read.

    `principal` is for the calls that name none.
    """
    lines, problems = [], []
    for place, read in _entries(data):
        try:
            lines.append(_read_call(place, read()))
        except UnicodeDecodeError:
            problems.append(f"{place}: it is not UTF-8. Save the file as UTF-8")
        except json.JSONDecodeError as error:
            at = f"line {error.lineno}, " * (place == _WHOLE) + f"column {error.colno}"
            problems.append(f"{place}: it is not JSON ({at}: {error.msg})")
        except ValueError as error:
            problems.append(f"{place}: {printable(str(error))}")
    if len(problems) > MAX_PROBLEMS:
        problems[MAX_PROBLEMS:] = [f"and {len(problems) - MAX_PROBLEMS:,} more"]
    if problems:
        # Mending a line changes the hash, so calls that were sent now would then run again.
        raise ToolrailError("\n".join(["Nothing was sent. Mend these:", *problems]))
    prefix = _hash([line.call for line in lines])
    for index, line in enumerate(lines):
        update = {
            "id": line.call.id if line.has_own_id else f"{prefix}:{index + 1}",
            "principal": line.call.principal or principal,
        }
        lines[index] = line._replace(call=line.call.model_copy(update=update))
    return lines


def _entries(data: bytes) -> list[tuple[str, Callable[[], Any]]]:
    """Each call's place, and what gives its JSON or raises ValueError."""
    lines: list[tuple[str, Callable[[], Any]]] = [
        (f"line {number}", partial(_parsed, raw))
        for number, raw in enumerate(data.splitlines(), 1)
        if raw.removeprefix(BOM_UTF8).strip()
    ]
    try:
        whole = _parsed(data)
    except ValueError:
        is_array = data.removeprefix(BOM_UTF8).lstrip().startswith(b"[")
        return [(_WHOLE, partial(_parsed, data))] if is_array else lines
    if isinstance(whole, list):
        return [(f"call {n + 1}", partial(whole.__getitem__, n)) for n in range(len(whole))]
    return [(lines[0][0], lambda: whole)]


def _parsed(data: bytes) -> Any:
    return loads(data.decode("utf-8-sig"))


def _read_call(place: str, fields: Any) -> Line:
    if deeper_than(fields, MAX_DEPTH + 2):  # the arguments are at most two levels down
        raise ValueError(f"it nests more than {MAX_DEPTH} levels deep")
    if (path := first_repeated(fields)) is not None:
        raise ValueError(f"{path} is given more than once")
    if not isinstance(fields, dict):
        raise ValueError(_FORMS)
    if fields.get("tool") is not None:
        call = validate_written(fields)
        if call.cancel or call.complete:
            raise ValueError("it is a cancel or a completion, and the file is for calls")
        return Line(place, call, has_own_id=True)
    match fields:
        case {"function": {"name": tool, "arguments": arguments}}:  # Chat Completions
            label = fields.get("id")
        case {"type": "function_call", "name": tool, "arguments": arguments}:  # Responses
            if (status := fields.get("status")) not in (None, "completed"):
                raise ValueError(f"its status is {status!r}, so the call may be cut off")
            label = fields.get("call_id")
        case {"type": "tool_use", "name": tool, "input": arguments}:  # Anthropic
            label = fields.get("id")
        case _:
            raise ValueError(_FORMS)
    metadata = {"provider_id": label} if label else {}
    call = validate_call({"id": "-", "tool": tool, "arguments": arguments, "metadata": metadata})
    return Line(place, call, has_own_id=False)


def _hash(calls: list[Call]) -> str:
    """Of the calls and not the bytes, so that the file keeps its ids however it is saved."""
    digest = hashlib.sha256()
    for call in calls:
        essence = [call.id, call.metadata.get("provider_id"), call.tool, call.arguments]
        digest.update(json.dumps(_whole_numbers(essence), sort_keys=True).encode())
    return digest.hexdigest()[:24]


def _whole_numbers(value: Any) -> Any:
    """JavaScript and jq write 5.0 as 5."""
    if isinstance(value, dict):
        return {name: _whole_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
