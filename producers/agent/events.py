"""A run as numbered events, for a reader who may lose the connection and come back.

A number is made of a saved record's place in the run and a count within that record, so every
process gives an event the same one. For text the count is how much of the turn has been written.
"""

from dataclasses import dataclass
from typing import Any, Literal

from ...contracts.messages import Notice, Result
from ...contracts.plain import plain
from .records import Asked, Heard, Record, Sent, Stopped, Writing
from .state import State

_PER_RECORD = 10**8  # more than a turn has characters. JavaScript's numbers hold the product.


@dataclass(frozen=True)
class Event:
    """`data` is JSON. docs/guides/run-an-agent.md has it for each type."""

    type: Literal["text", "discard", "call", "notice", "result", "stopped"]
    number: int
    data: dict[str, Any]


class Events:
    """Gives the events above a number, from a run's records in their order. No I/O."""

    def __init__(self, last: int) -> None:
        self._last = last
        self.records = 0  # that it has been given
        self._writing: int | None = None  # the number at which the unsaved turn begins
        self._written = b""  # of it, live

    def of_record(self, record: Record, state: State) -> list[Event]:
        start, self.records = self.records * _PER_RECORD, self.records + 1
        writing, self._writing, self._written = self._writing, None, b""
        is_whole = isinstance(record, Asked) and not record.turn.cut_off
        events: list[Event] = []
        if writing is not None and not is_whole:
            events += self._new(Event("discard", start, {}))
        match record:
            case Writing():
                self._writing = start
            case Asked() if is_whole and not record.checkpoint:
                events += self._text(
                    start if writing is None else writing, _utf16(record.turn.text)
                )
            case Sent():
                for number, id in enumerate(record.ids, start + 1):
                    call = state.tries[id].call
                    data = {"id": id, "tool": call.tool, "arguments": plain(call.arguments)}
                    events += self._new(Event("call", number, data))
            case Heard():
                for number, result in enumerate(record.results, start + 1):
                    events += self._new(Event("result", number, _json(result)))
            case Stopped():
                data = {"status": record.status, "reason": record.reason}
                data["awaiting"] = [*map(_json, record.awaiting)]
                data["deferred"] = [*map(_json, record.deferred)]
                events += self._new(Event("stopped", start + 1, data))
        return events

    def of_text(self, piece: str) -> list[Event]:
        """While the model writes."""
        if self._writing is None:  # the turn is saved, and has been given whole
            return []
        self._written += _utf16(piece)
        return self._text(self._writing, self._written)

    def of_notice(self, notice: Notice) -> Event:
        """Notices are not saved, so they have no numbers of their own."""
        return Event("notice", self._last, _json(notice))

    def _text(self, start: int, whole: bytes) -> list[Event]:
        unseen = whole[2 * max(0, self._last - start) :].decode("utf-16-le", "surrogatepass")
        return self._new(Event("text", start + len(whole) // 2, {"text": unseen})) if unseen else []

    def _new(self, event: Event) -> list[Event]:
        is_new, self._last = event.number > self._last, max(self._last, event.number)
        return [event] if is_new else []


def _utf16(text: str) -> bytes:
    """In which a character that comes in two halves has the length that it has whole."""
    return text.encode("utf-16-le", "surrogatepass")


def _json(message: Result | Notice) -> dict[str, Any]:
    return message.model_dump(mode="json", exclude={"reply"})
