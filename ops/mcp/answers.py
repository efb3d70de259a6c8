"""What an MCP client and its model are told of a tool, and of a call."""

from typing import Any

from mcp.types import CallToolResult, TextContent, Tool, ToolAnnotations

from ...contracts.dialects import portable_schema
from ...contracts.messages import CatalogEntry, Notice, Result
from ...producers.wording import SAFE_TO_REPEAT, result_text
from . import outputs

ID = "toolrail/id"
MAX_DETAILS_CHARS = 4000  # of an error, which has to fit in a model's context

_NOT_AGAIN = "Do not call the tool again for this: it could take effect twice."
_EARLIER = "An earlier request with this id may have run."


def definition(entry: CatalogEntry) -> Tool:
    """No write is hinted idempotent: once it is answered, a repeat is a new call."""
    reads = entry.effect == "read"
    return Tool(
        name=entry.name,
        description=entry.description,
        input_schema=portable_schema(entry),
        output_schema=outputs.schema_of(entry.output_schema),
        annotations=ToolAnnotations(
            read_only_hint=reads,
            destructive_hint=not reads,
            idempotent_hint=reads,
            open_world_hint=False if entry.effect == "transactional" else None,
        ),
    )


def finished(result: Result, entry: CatalogEntry | None) -> CallToolResult:
    """A failure has text alone, since some clients show structured content in its place."""
    id, status, error = result.id, result.status, result.error
    if error and error.code == "unknown_tool" and result.applied == "unknown":  # or withdrawn
        return _answer(id, status, f"Error ({error.code}): {error.message}\n{_EARLIER}")
    answer = _answer(id, status, result_text(result, MAX_DETAILS_CHARS), result.applied)
    if error:
        return answer
    declared, (blocks, rest) = entry.output_schema if entry else None, outputs.split(result.output)
    answer.content = blocks or answer.content
    if not (result.output_omitted or (blocks and rest is None)):
        answer.structured_content = outputs.structured(rest, declared)
    elif declared:
        answer.structured_content = {outputs.UNCHECKED: True}
    return answer


def awaiting(notice: Notice) -> CallToolResult:
    lines = [
        f"Not run yet (awaiting_approval): {notice.message} You can't approve it.",
        f"What it would do: {notice.preview}",
        f"It runs by itself once it is approved. {_NOT_AGAIN}",
        f"Tell the user that call {notice.id!r} needs approval.",
    ]
    return _answer(notice.id, "awaiting_approval", "\n".join(lines))


def unanswered(id: str, *, reads: bool, confirmed: bool) -> CallToolResult:
    what = "has no result yet" if confirmed else "may or may not have been sent"
    advice = f"{_NOT_AGAIN} Tell the user that its outcome is not known yet."
    text = f"No answer (pending): Call {id!r} {what}, and may still run."
    return _answer(id, "pending", f"{text}\n{'It is safe to ask again.' if reads else advice}")


def not_sent(id: str, *, may_be_resend: bool) -> CallToolResult:
    advice = _EARLIER if may_be_resend else SAFE_TO_REPEAT
    text = f"Error (not_sent): Kafka does not answer, so this request did nothing.\n{advice}"
    return _answer(id, "not_sent", text)


def _answer(id: str, status: str, text: str, applied: str | None = None) -> CallToolResult:
    meta: dict[str, Any] = {ID: id, "toolrail/status": status}
    if applied:
        meta["toolrail/applied"] = applied
    return CallToolResult(content=[TextContent(text=text)], is_error=status != "ok", _meta=meta)
