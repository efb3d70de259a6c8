"""Applying the tools' sensitive fields to what a worker stores and sends."""

from collections.abc import Callable, Iterable

from ...contracts.messages import ToolSpec
from ...contracts.sensitive.kept import with_shown_output
from ...contracts.sensitive.redaction import UNREAD, Redactor, field_names
from ...contracts.tokens import without_tokens
from ..core.call import OpenCall
from ..core.transition import Transition

# No code of the tool wrote any of these, and whoever gives a reason could try guesses in it.
_OWN_ERRORS = ("denied", "cancelled", "expired", "forbidden", "unknown_tool", "worker_crashed")
_OWN_EVENTS: tuple[str, ...] = (
    "checked",
    "crashed",
    "awaiting_approval",
)  # a preview is masked when it is made
_OWN_EVENTS += ("deferred", "completed", "overdue", "reconciled")


class Redaction:
    def __init__(self, validated: Callable[[OpenCall], object] = lambda call: None) -> None:
        """`validated` gives a call's arguments as its tool gets them, and opens its seal."""
        self._validated = validated
        self._names: dict[str, set[str]] = {}
        self._all: set[str] = set()
        self._keys: dict[str, set[str]] = {}
        self._fields: dict[str, set[str]] = {}

    def learn(self, specs: Iterable[ToolSpec]) -> None:
        """A field that is sensitive in one version is so in all."""
        for spec in specs:
            self._names.setdefault(spec.name, set()).update(spec.sensitive)
            self._all.update(spec.sensitive)
            self._keys.setdefault(spec.name, set()).update(spec.keys)
            self._fields.setdefault(spec.name, set()).update(field_names(spec.input_schema))

    def has_secrets(self, tool: str) -> bool:
        """Whether a call of it may. One of an unknown tool may if any can."""
        return bool(self._names.get(tool, self._all))

    def redactor(self, call: OpenCall, code: str | None = None) -> Redactor | None:
        """None if the call can hold no secret. `code` is that of its error."""
        if not self.has_secrets(call.tool):
            return None
        # Its validators may have respelled a secret.
        return self.of_arguments(call, code in UNREAD, self._validated(call))

    def of_arguments(self, call: OpenCall, invalid: bool, validated: object = None) -> Redactor:
        names, sent = self._names.get(call.tool, self._all), call.plain()
        who = sent.principal.id if sent.principal else None
        about = filter(None, (sent.id, call.tool, *call.keys, sent.tenant, who, sent.run_id))
        shown, keys = (*about, *self._fields.get(call.tool, ())), self._keys.get(call.tool, ())
        return Redactor(names, sent.arguments, validated, invalid=invalid, keys=keys, shown=shown)

    def redact(self, change: Transition) -> None:
        if not (change.error or change.events or change.retrying):
            return
        _mask_tokens(change)
        if not (self._all and (redactor := self.redactor(change.call, change.code))):
            return
        error = change.error
        if error and not (error.source == "toolrail" and error.code in _OWN_ERRORS):
            clean = {
                "message": redactor.text(error.message),
                "details": redactor.value(error.details),
            }
            change.error = error.model_copy(update=clean)
        change.retrying = change.retrying and redactor.text(change.retrying)
        own = () if error and error.source == "tool" else _OWN_EVENTS  # a tool's code is a kind too
        change.events = [
            (kind, detail if kind in own else redactor.text(detail))
            for kind, detail in change.events
        ]

    def show_output(self, change: Transition) -> None:
        """Add to its stored result what operators may see of an output with a secret."""
        result, output = change.result, change.output
        if not (self._all and result and output) or output in (b"null", b"true", b"false"):
            return
        if change.call.payload and (redactor := self.redactor(change.call)):
            change.result = with_shown_output(result, output, redactor)
            change.is_plain &= change.result is result

    def record(self, change: Transition) -> bytes:
        redactor, payload = self.redactor(change.call, change.code), change.call.payload
        assert payload
        return redactor.record(payload.record) if redactor else payload.record


def _mask_tokens(change: Transition) -> None:
    if (error := change.error) and (message := without_tokens(error.message)) != error.message:
        change.error = error.model_copy(update={"message": message})
    change.retrying = change.retrying and without_tokens(change.retrying)
    change.events = [(kind, without_tokens(detail)) for kind, detail in change.events]
