"""Applying the tools' sensitive fields to what a worker stores and sends."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace

from ..contracts.actions import plain
from ..contracts.messages import ToolSpec
from ..contracts.redaction import Redactor
from ..tools.tool import Tool
from .endings import Ending
from .entry import Entry

_UNREAD = ("invalid_arguments", "unknown_tool", "malformed")


class Secrets:
    def __init__(self, tool_of: Callable[[Entry], Tool | None] = lambda entry: None) -> None:
        self._tool_of = tool_of
        self._names: dict[str, set[str]] = {}
        self._all: set[str] = set()

    def learn(self, specs: Iterable[ToolSpec]) -> None:
        """A field that is sensitive in one version is so in all."""
        for spec in specs:
            self._names.setdefault(spec.name, set()).update(spec.sensitive)
            self._all.update(spec.sensitive)

    def redactor(self, entry: Entry, code: str | None = None) -> Redactor | None:
        """None if the call can hold no secret. `code` is that of its error."""
        names = self._names.get(entry.tool, self._all)
        if not names:
            return None
        arguments = [entry.sent().arguments]
        if tool := self._tool_of(entry):  # a validator may have respelled a secret
            with contextlib.suppress(ValueError):
                arguments.append(plain(tool.bind(arguments[0], entry.sent().principal)[0]))
        return Redactor(names, *arguments, invalid=code in _UNREAD)

    def redact(self, ending: Ending) -> None:
        has_text = ending.error or ending.events or ending.retrying
        if ending.redacted or not has_text or not self._all:
            return
        ending.redacted = True
        if not (redactor := self.redactor(ending.entry, ending.code)):
            return
        if error := ending.error:
            clean = {
                "message": redactor.text(error.message),
                "details": redactor.value(error.details),
            }
            ending.error = error.model_copy(update=clean)
        if ask := ending.awaiting:
            ending.awaiting = replace(ask, preview=redactor.text(ask.preview))
        ending.retrying = ending.retrying and redactor.text(ending.retrying)
        ending.events = [(kind, redactor.text(detail)) for kind, detail in ending.events]

    def record(self, ending: Ending) -> bytes:
        redactor, record = self.redactor(ending.entry, ending.code), ending.entry.record or b""
        return redactor.record(record) if redactor else record
