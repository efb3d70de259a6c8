"""Applying the tools' sensitive fields to what a worker stores and sends."""

import contextlib
from collections.abc import Callable, Iterable

from ..contracts.actions import plain
from ..contracts.messages import ToolSpec
from ..contracts.redaction import Redactor, field_names
from ..tools.tool import Tool
from .endings import Ending
from .entry import Entry

_UNREAD = ("invalid_arguments", "unknown_tool", "malformed")
# No code of the tool wrote any of these, and whoever gives a reason could try guesses in it.
_OWN_ERRORS = ("denied", "cancelled", "expired", "forbidden", "unknown_tool", "worker_crashed")
_OWN_EVENTS = ("checked", "crashed", "awaiting_approval")  # a preview is masked when it is made


class Secrets:
    def __init__(self, tool_of: Callable[[Entry], Tool | None] = lambda entry: None) -> None:
        self._tool_of = tool_of
        self._names: dict[str, set[str]] = {}
        self._all: set[str] = set()
        self._keys: dict[str, set[str]] = {}
        self._fields: dict[str, set[str]] = {}

    def learn(self, specs: Iterable[ToolSpec]) -> None:
        """A field that is sensitive in one version is so in all."""
        for spec in specs:
            self._names.setdefault(spec.name, set()).update(spec.sensitive)
            self._all.update(spec.sensitive)
            self._keys.setdefault(spec.name, set()).update(filter(None, [spec.key]))
            self._fields.setdefault(spec.name, set()).update(field_names(spec.input_schema))

    def redactor(self, entry: Entry, code: str | None = None) -> Redactor | None:
        """None if the call can hold no secret. `code` is that of its error."""
        names = self._names.get(entry.tool, self._all)
        if not names:
            return None
        call = entry.sent()
        arguments = [call.arguments]
        if tool := self._tool_of(entry):  # a validator may have respelled a secret
            with contextlib.suppress(ValueError):
                arguments.append(plain(tool.bind(arguments[0], call.principal)[0]))
        who = call.principal.id if call.principal else None
        about = filter(None, (call.id, entry.tool, entry.key, call.tenant, who, call.run_id))
        shown, keys = (*about, *self._fields.get(entry.tool, ())), self._keys.get(entry.tool, ())
        return Redactor(names, *arguments, invalid=code in _UNREAD, keys=keys, shown=shown)

    def redact(self, ending: Ending) -> None:
        has_text = ending.error or ending.events or ending.retrying
        if ending.redacted or not has_text or not self._all:
            return
        ending.redacted = True
        if not (redactor := self.redactor(ending.entry, ending.code)):
            return
        error = ending.error
        if error and not (error.source == "toolrail" and error.code in _OWN_ERRORS):
            clean = {
                "message": redactor.text(error.message),
                "details": redactor.value(error.details),
            }
            ending.error = error.model_copy(update=clean)
        ending.retrying = ending.retrying and redactor.text(ending.retrying)
        own = () if error and error.source == "tool" else _OWN_EVENTS  # a tool's code is a kind too
        ending.events = [
            (kind, detail if kind in own else redactor.text(detail))
            for kind, detail in ending.events
        ]

    def record(self, ending: Ending) -> bytes:
        redactor, record = self.redactor(ending.entry, ending.code), ending.entry.record or b""
        return redactor.record(record) if redactor else record
