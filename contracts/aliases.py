"""Other names for the fields whose own a model provider refuses, such as `$top` or `größe`.

An alias ends in a hash of the name, so it can be put back wherever it stands, with no schema.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from referencing.jsonschema import DRAFT202012

from .jsontext import dumps
from .plain import plain

# Anthropic fails a whole request for one field with another name.
FIELD_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def parts_of(schema: Any) -> Iterator[dict[str, Any]]:
    """A schema, and all those inside it."""
    if isinstance(schema, dict):
        yield schema
        for child in DRAFT202012.subresources_of(schema):
            yield from parts_of(child)
        for child in schema["items"] if isinstance(schema.get("items"), list) else ():
            yield from parts_of(child)  # a tuple before draft 2020-12


def aliases_of(schema: dict[str, Any]) -> dict[str, str]:
    """By the name that each stands for."""
    names = (name for part in parts_of(schema) for name in part.get("properties", ()))
    return {name: _alias(name) for name in names if not FIELD_NAME.fullmatch(name)}


def _alias(name: str) -> str:
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:6]
    return f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', name).strip('_')[:57]}_{digest}"


def put_aliases(schema: dict[str, Any]) -> None:
    """Changes the schema. A description gives the real name, which the worker's errors use."""
    if not (aliases := aliases_of(schema)):
        return
    for part in list(parts_of(schema)):
        for name, field in part.get("properties", {}).items():
            if name in aliases and isinstance(field, dict):
                field["description"] = f"{name}: {field.get('description', '')}".removesuffix(": ")
        if "properties" in part:
            part["properties"] = {aliases.get(n, n): one for n, one in part["properties"].items()}
        if "required" in part:
            part["required"] = [aliases.get(name, name) for name in part["required"]]
        if "$ref" in part:
            steps = part["$ref"].split("/")
            for at in range(1, len(steps)):
                name = unquote(steps[at]).replace("~1", "/").replace("~0", "~")
                if steps[at - 1] == "properties" and name in aliases:
                    steps[at] = aliases[name]
            part["$ref"] = "/".join(steps)


def with_real_names(schema: dict[str, Any], arguments: Any) -> Any:
    """It edits their text, so that digits and repeated fields reach the worker as written."""
    if not (aliases := aliases_of(schema)):
        return arguments
    text = given = arguments if isinstance(arguments, str) else dumps(plain(arguments))
    for name, alias in aliases.items():
        real = json.dumps(name).replace("\\", r"\\")
        text = re.sub(rf'(?<!\\)"{re.escape(alias)}"(?=\s*:)', real, text)
    return arguments if text == given else text
