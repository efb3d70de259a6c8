"""Reading the JSON Lines file of `toolrail submit`."""

import hashlib
import json
from typing import Any, NamedTuple

from ...contracts.bounds import MAX_DEPTH
from ...contracts.jsontext import deeper_than, first_repeated, loads, printable
from ...contracts.messages import Call, Principal
from ...contracts.records import validate_call, validate_written
from ...infra.errors import ToolrailError

MAX_PROBLEMS = 20  # a file with more is most likely of another format

_FORMS = (
    'it is no call. Write one call a line, as {"id": ..., "tool": ..., "arguments": ...} '
    "or as OpenAI or Anthropic send a tool call"
)


class Line(NamedTuple):
    number: int
    call: Call
    has_own_id: bool


def read_calls(data: bytes, principal: Principal | None) -> list[Line]:
    """Read every line, or raise an error that names those that can't be read.

    `principal` is for the calls that name none.
    """
    lines, problems = [], []
    for number, raw in enumerate(data.splitlines(), 1):
        try:
            if (text := raw.decode("utf-8-sig")).strip():
                lines.append(_read_line(number, text))
        except UnicodeDecodeError:
            problems.append(f"line {number}: it is not UTF-8. Save the file as UTF-8")
        except json.JSONDecodeError as error:
            problems.append(f"line {number}: it is not JSON (column {error.colno}: {error.msg})")
        except ValueError as error:
            problems.append(f"line {number}: {printable(str(error))}")
    if problems and _is_one_document(data):
        raise ToolrailError(
            "Nothing was sent. The file is JSON, and not JSON Lines. Write one call a line, "
            "as `jq -c '.[]'` does for an array and `jq -c .` for one call."
        )
    if len(problems) > MAX_PROBLEMS:
        problems[MAX_PROBLEMS:] = [f"and {len(problems) - MAX_PROBLEMS:,} more"]
    if problems:
        # Mending a line changes the hash, so calls that were sent now would then run again.
        raise ToolrailError("\n".join(["Nothing was sent. Mend these lines:", *problems]))
    prefix = _hash([line.call for line in lines])
    for index, line in enumerate(lines):
        update = {
            "id": line.call.id if line.has_own_id else f"{prefix}:{index + 1}",
            "principal": line.call.principal or principal,
        }
        lines[index] = line._replace(call=line.call.model_copy(update=update))
    return lines


def _is_one_document(data: bytes) -> bool:
    """Whether it is an array, or one value over several lines."""
    try:
        text = data.decode("utf-8-sig").strip()
        return isinstance(loads(text), list) or "\n" in text
    except ValueError:
        return False


def _read_line(number: int, text: str) -> Line:
    fields = loads(text)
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
        return Line(number, call, has_own_id=True)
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
    return Line(number, call, has_own_id=False)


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
