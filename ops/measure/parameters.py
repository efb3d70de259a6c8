"""Whether a tool's parameters tell a model what to send."""

import re
from collections.abc import Iterator
from typing import Any

from ...contracts.messages import ToolSpec
from .findings import Finding, Rule

MAX_FIELDS = 12
MAX_LEVELS = 3

Schema = dict[str, Any]

_TYPED = {"type", "enum", "const", "properties", "$ref", "anyOf", "oneOf", "allOf"}
_NARROWED = {"enum", "const", "pattern", "format"}
_CHOICE_NAMES = {"status", "priority", "severity", "sort_order", "direction", "mode"}
_WORD = r"""['"`]?[\w-]+['"`]?"""
_QUOTED = r"""['"`][\w -]+['"`]"""
_CHOICES = re.compile(
    rf"\b(one of|either|(allowed|valid|possible) values( are)?):? {_WORD}(,| or) {_WORD}"
    rf"|{_QUOTED}(,? or |, ){_QUOTED}"
    rf"|(^|: ){_WORD}(, {_WORD})+,? or {_WORD}\.?$",
    re.IGNORECASE,
)
_EXAMPLES = re.compile(r"such as|e\.g\.|for example|for instance|\blike\b|\betc\b", re.IGNORECASE)


def unclear(tool: ToolSpec) -> Iterator[Finding]:
    """The schema must be valid."""
    walk = _Walk(tool)
    for form in walk.forms(tool.input_schema):
        walk.fields(form, "", 1)
    yield from dict.fromkeys(walk.found)


class _Walk:
    def __init__(self, tool: ToolSpec) -> None:
        self._tool = tool
        self._seen: set[int] = set()  # a shared or recursive definition is reported once
        self.found: list[Finding] = []

    def forms(self, schema: Any) -> list[Schema]:
        """A schema, with those that it refers to or combines."""
        found: dict[int, Schema] = {}
        waiting = [{} if schema is True else schema]
        while waiting:
            form = waiting.pop(0)
            if isinstance(form, dict) and id(form) not in found:
                found[id(form)] = form
                waiting.append(self._target(form.get("$ref", "")))
                for keyword in ("anyOf", "oneOf", "allOf"):
                    waiting.extend(form.get(keyword, ()))
        return list(found.values())

    def fields(self, form: Schema, path: str, level: int) -> None:
        if not (fields := form.get("properties")) or id(form) in self._seen:
            return
        self._seen.add(id(form))
        if len(fields) > MAX_FIELDS:
            fix = f"Keep to {MAX_FIELDS}: split the tool, or drop what a model need not choose."
            self._add(path, "wide", f"It has {len(fields)} fields.", fix)
        if level == MAX_LEVELS + 1:
            self._add(path, "wide", f"Objects nest over {MAX_LEVELS} levels deep.", "Flatten them.")
        for name, schema in fields.items():
            place, forms = f"{path}.{name}" if path else name, self.forms(schema)
            text = " ".join(each.get("description", "") for each in forms).strip()
            if forms and not text and not any("const" in each for each in forms):
                fix = "Say what it means, with its unit or an example."
                self._add(place, "undescribed", "It has no description.", fix)
            self._value(forms, place, text, level)

    def _value(self, forms: list[Schema], path: str, text: str, level: int) -> None:
        if forms and not any(_TYPED & form.keys() for form in forms):
            self._add(path, "wide", "It takes any value.", "Give it a type.")
        if _is(forms, "string") and not any(_NARROWED & form.keys() for form in forms):
            self._free_text(path, text)
        if _is(forms, "object") and all(map(_says_nothing_of_fields, forms)):
            fix = "Declare its fields, or the type of its values."
            self._add(path, "wide", "It takes any object.", fix)
        for form in forms:
            self.fields(form, path, level + 1)
            if "items" in form and id(form) not in self._seen:
                self._seen.add(id(form))
                self._value(self.forms(form["items"]), f"{path}[]", text, level)

    def _free_text(self, path: str, text: str) -> None:
        if _EXAMPLES.search(text):
            return
        if _CHOICES.search(text):
            problem = "Its description lists choices, but it takes any text."
        elif path.rpartition(".")[2] in _CHOICE_NAMES:
            problem = "Its name suggests a few choices, but it takes any text."
        else:
            return
        fix = 'Make it a Literal or an Enum. If any text will do, give examples after "such as".'
        self._add(path, "enum", problem, fix)

    def _target(self, reference: str) -> Any:
        if not reference.startswith("#"):
            return None
        target: Any = self._tool.input_schema
        for step in reference.split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            target = target.get(name) if isinstance(target, dict) else None
        return target

    def _add(self, path: str, rule: Rule, problem: str, fix: str) -> None:
        self.found.append(Finding(self._tool.name, path or None, rule, problem, fix))


def has_type(schema: Schema, kind: str) -> bool:
    declared = schema.get("type")
    return kind in declared if isinstance(declared, list) else kind == declared


def _is(forms: list[Schema], kind: str) -> bool:
    return any(has_type(form, kind) for form in forms)


def _says_nothing_of_fields(form: Schema) -> bool:
    declared = form.get("properties") or form.get("patternProperties")
    return not declared and form.get("additionalProperties", True) in (True, {})
