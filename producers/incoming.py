"""Reading a result or a notice that is not valid as it stands, so that its caller still hears."""

import contextlib
import json
import math
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic_core import from_json

from ..contracts.bounds import MAX_RECORD_DEPTH
from ..contracts.jsontext import deeper_than
from ..contracts.messages import Error, Notice, Result

Message = TypeVar("Message", Result, Notice)

_UNREADABLE = Error(
    code="unreadable_result",
    message="The call has ended, but its result can't be read here. A person must check it.",
)


def loose_fields(record: bytes) -> dict[str, Any] | None:
    """The record's fields, with each number that is too long to read as infinity."""
    try:
        fields = json.loads(record.decode(errors="replace"), parse_int=_integer)
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


def salvage(model: type[Message], fields: dict[str, Any]) -> Message | None:
    """The message without those of its free-form parts that can't be read."""
    kept = dict(fields)
    if not _is_readable(kept.get("output")):
        kept |= {"output": None, "output_omitted": True}
    if not _is_readable(kept.get("metadata")):
        del kept["metadata"]
    if isinstance(error := kept.get("error"), dict) and not _is_readable(error.get("details")):
        kept["error"] = error | {"details": None}
    with contextlib.suppress(ValueError, RecursionError):
        text = json.dumps(kept, ensure_ascii=False)
        return model.model_validate_json(text.encode(errors="replace"))
    return None


def unreadable(id: str, tool: str) -> Result:
    """Stands in for a result of which nothing can be trusted."""
    return Result(
        id=id,
        toolset=None,
        tool=tool,
        status="error",
        applied="unknown",
        error=_UNREADABLE,
        finished_at=datetime.now(UTC),
    )


def _integer(text: str) -> int | float:
    try:
        return from_json(text)  # type: ignore[no-any-return]
    except ValueError:
        return math.inf


def _is_readable(value: Any) -> bool:
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return False
    return not deeper_than(value, MAX_RECORD_DEPTH)
