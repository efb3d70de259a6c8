"""What OpenAI or Anthropic refuse in a request's tools. One such tool fails every request."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from referencing.jsonschema import DRAFT202012

from ...contracts.messages import ToolSpec
from ...contracts.names import TOOL_NAME
from .findings import Finding
from .parameters import has_type

MAX_TOOLS = 128
MAX_DESCRIPTION_CHARS = 1024

_PARAMETER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def too_many(tools: Sequence[ToolSpec]) -> Iterator[Finding]:
    if len(tools) > MAX_TOOLS:
        problem = f"There are {len(tools)} tools, and OpenAI takes {MAX_TOOLS} in a request."
        yield Finding(None, None, "rejected", problem, "Offer each agent only those it needs.")


def malformed(tool: ToolSpec) -> Finding | None:
    try:
        Draft202012Validator.check_schema(tool.input_schema)
    except SchemaError as error:
        problem = f"Its schema is not valid at {error.json_path}: {error.message}."
        return Finding(tool.name, None, "rejected", problem, "Write it as JSON Schema 2020-12.")
    return None


def rejected(tool: ToolSpec) -> Iterator[Finding]:
    """The schema must be valid."""
    for parameter, problem, fix in _reasons(tool):
        yield Finding(tool.name, parameter, "rejected", problem, fix)


def _reasons(tool: ToolSpec) -> Iterator[tuple[str | None, str, str]]:
    schema = tool.input_schema
    if not TOOL_NAME.fullmatch(tool.name):
        yield None, "Providers refuse this name.", "Use 1 to 64 of A-Z, a-z, 0-9, _ and -."
    if len(tool.description) > MAX_DESCRIPTION_CHARS:
        yield (
            None,
            f"Some OpenAI endpoints refuse a description over {MAX_DESCRIPTION_CHARS} characters.",
            "Shorten it, or move details to the parameters.",
        )
    if schema.get("type") != "object":
        yield None, "Providers take only an object as arguments.", 'Set "type": "object".'
    for keyword in ("anyOf", "oneOf", "allOf", "enum", "not"):
        if keyword in schema:
            yield (
                None,
                f"Providers refuse {keyword} at the top of a schema.",
                "Move it into a parameter, or split the tool.",
            )
    for name in schema.get("properties", ()):
        if not _PARAMETER_NAME.fullmatch(name):
            yield name, "Anthropic refuses this name.", "Use 1 to 64 of A-Z, a-z, 0-9, _, . and -."
    for name, part in (schema.get("$defs", {}) | schema.get("properties", {})).items():
        if _has_bare_array(part):
            yield (
                name,
                'OpenAI refuses an array without "items", which is how a tuple is written too.',
                "Use a list of one type, or an object with named fields.",
            )


def _has_bare_array(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    if has_type(schema, "array") and "items" not in schema:
        return True
    return any(map(_has_bare_array, DRAFT202012.subresources_of(schema)))
