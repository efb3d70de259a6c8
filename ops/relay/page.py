"""What to do with each of a page of enqueued calls. No I/O."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from ...contracts.jsontext import first_repeated
from ...contracts.keys import KeyReader, Keys
from ...contracts.messages import Call, CatalogEntry
from ...contracts.names import tool_name
from ...contracts.records import Malformed, read_call
from ...infra.ledger import Row
from ...producers import NotSent
from ...producers.outgoing import keys_of

_TOO_OLD = (
    "It may have been sent, and so long ago that its id is forgotten. Check whether it has run."
)


class Enqueued(NamedTuple):
    number: int
    call: Call


class Held(NamedTuple):
    number: int
    state: Literal["waiting", "set_aside"]
    problem: str
    awaited_tool: str = ""

    @classmethod
    def refused(cls, number: int, refusal: NotSent) -> "Held":
        error = refusal.result.error
        assert error
        if error.code == "invalid_arguments":
            return cls(number, "set_aside", error.message)
        return cls(number, "waiting", error.message, tool_name(refusal.result.tool))


class Offered:
    """The catalog at one moment, so that no call passes one that waits for the same tool."""

    def __init__(self, entries: list[CatalogEntry]) -> None:
        self.entries = entries  # by name, and then by version
        self._newest = {entry.name: entry for entry in entries}
        self._readers: dict[str, dict[tuple[str, ...], KeyReader]] = {}
        for entry in entries:
            self._readers.setdefault(entry.name, {})[tuple(entry.keys)] = KeyReader(entry)

    def sort(self, page: Iterable[Row]) -> tuple[list[Enqueued], list[Held]]:
        calls, held = [], []
        for number, record, sent_seconds_ago in page:
            try:
                call = read_call(record)
            except Malformed as error:
                held.append(Held(number, "set_aside", str(error)))
                continue
            if (twice := first_repeated(call.arguments)) is not None:  # sending would drop one
                held.append(Held(number, "set_aside", f"{twice} is given more than once."))
                continue
            entry = self._newest.get(name := tool_name(call.tool))
            if not entry or entry.version < (call.tool_version or 1):
                held.append(Held(number, "waiting", f"No worker offers {name!r} yet.", name))
            elif (sent_seconds_ago or 0) > entry.id_memory_seconds:
                held.append(Held(number, "set_aside", _TOO_OLD))
            else:
                calls.append(Enqueued(number, call))
        return calls, held

    def keys(self, call: Call) -> Keys:
        """Under every version that it may get."""
        readers = self._readers[tool_name(call.tool)].values()
        return tuple(key for reader in readers for key in keys_of(call, call.arguments, reader))


def in_waves(calls: list[Enqueued], offered: Offered) -> Iterator[list[Enqueued]]:
    """Kafka must have one wave before the next is sent.

    A call that went another way than an earlier one on its key waits for that. If the relay died
    with only the later one sent, it would wait in vain.
    """
    wave, first_keys = list[Enqueued](), dict[str, str]()
    for each in calls:
        keys = offered.keys(each.call)
        if wave and (each.call.after or any(first_keys.get(k, keys[0]) != keys[0] for k in keys)):
            yield wave
            wave, first_keys = [], {}
        wave.append(each)
        first_keys.update((key, keys[0]) for key in keys)
    if wave:
        yield wave
