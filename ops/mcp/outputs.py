"""A tool's output as MCP's structured content, which must fit its schema, and as content blocks."""

from typing import Any

from jsonschema.validators import validator_for
from mcp.types import ContentBlock, TextContent
from pydantic import TypeAdapter, ValidationError
from referencing import Registry

from ...contracts.arguments.schemas import Document
from ...contracts.media import CONTENT

# A client fails a call whose output does not fit. A write that took effect must not fail so.
UNCHECKED = "toolrail/unchecked"

_BLOCKS = TypeAdapter(list[ContentBlock])


def schema_of(declared: dict[str, Any] | None) -> dict[str, Any] | None:
    if not declared:
        return None
    try:
        kinds = {kind for shape in Document(declared).root.alternatives() for kind in shape.kinds()}
    except (ValueError, LookupError, TypeError, AttributeError):  # one tool must not spoil the list
        return None
    shared = {
        name: declared[name] for name in ("$schema", "$defs", "definitions") if name in declared
    }
    own = {name: value for name, value in declared.items() if name not in shared}
    forms = [own] if dict in kinds else []
    if kinds - {dict}:
        forms.append({"properties": {"result": own}, "required": ["result"]})
    return shared | {"type": "object", "anyOf": [*forms, {"required": [UNCHECKED]}]}


def structured(output: Any, declared: dict[str, Any] | None) -> dict[str, Any]:
    content = output if isinstance(output, dict) else {"result": output}
    if schema := schema_of(declared):
        try:
            validator_for(schema)(schema, registry=Registry()).validate(content)
        except Exception:  # also a schema that can't be used
            return content | {UNCHECKED: True}
    return content


def split(output: Any) -> tuple[list[ContentBlock], Any]:
    """Its content blocks, if some are more than text, and what is left of it."""
    listed, rest = output, None
    if isinstance(output, dict):
        rest = dict(output)
        listed = rest.pop(CONTENT, None)
    try:
        blocks = _BLOCKS.validate_python(listed)
    except ValidationError:
        return [], output
    is_media = all("type" in each for each in listed) and not all(
        isinstance(block, TextContent) for block in blocks
    )
    return (blocks, rest) if is_media else ([], output)
