"""Rules of a server that no request can know of beforehand, and that its 400 gives away."""

import json
import re
from dataclasses import replace
from typing import Any

from .api import Style

# Mistral's models, on servers other than Mistral's own.
_ALTERNATION = re.compile(r"after role 'tool'|roles must alternate")
# Anthropic does not document how large a grammar may be.
_GRAMMAR = re.compile(r"grammar is too large|too complex for compilation")
_SCHEMA = re.compile(r"Invalid schema for function '([\w-]+)'")


def adapted(style: Style, request: dict[str, Any], refusal: str) -> Style | None:
    """A style in which the request may pass, if there is one."""
    if _ALTERNATION.search(refusal) and not style.alternates:
        return replace(style, alternates=True)
    tools = [tool.get("function", tool) for tool in request.get("tools", ())]
    sizes = {tool["name"]: len(json.dumps(tool)) for tool in tools if tool.get("strict")}
    if (named := _SCHEMA.search(refusal)) and named[1] in sizes:
        return replace(style, strict=style.strict - {named[1]})
    if _GRAMMAR.search(refusal) and sizes:
        return replace(style, strict=frozenset(sizes) - {max(sizes, key=sizes.__getitem__)})
    return None
