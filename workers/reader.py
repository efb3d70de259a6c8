"""From a record's bytes to an entry with its key, or to the reason why it can't run."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from ..contracts.arguments import InvalidArguments
from ..contracts.jsontext import printable
from ..contracts.keys import KeyReader, MissingPrincipal
from ..contracts.messages import Call, Error, ToolSpec
from ..contracts.names import tool_name, unknown_tool_message
from ..contracts.records import Malformed, identify, read_call
from ..tools import Toolset
from ..tools.tool import Tool
from .entry import Entry
from .outcomes import Dead, Refused, expired, refused
from .output import unicode

# The tool of a record so broken that nobody can be answered. No call can have an empty name.
UNREADABLE = ""


@dataclass(slots=True)
class Arrival:
    entry: Entry
    refusal: Refused | Dead | None = None
    foreign: bool = False  # this worker lacks the tool, and `Reader.place` has yet to look it up
    forgotten: bool = False  # the record is older than the memory of ids


class Reader:
    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset

    def tool(self, entry: Entry) -> Tool | None:
        """The entry's tool, if this worker has it in that version."""
        tool = self._toolset.tools.get(entry.tool)
        return tool if tool and tool.spec.version == entry.version else None

    def read(self, record: bytes, partition: int, stand_in_id: str) -> Arrival:
        """Never raises. `stand_in_id` is for a record with no id that can be read."""
        try:
            call = read_call(record)
        except Malformed as error:
            call = error.call or Call.model_construct(id=stand_in_id, tool=UNREADABLE)
            advice = " Nothing was run. Mend it, and send it under a new id."
            malformed = Dead(Error(code="malformed", message=f"{error}{advice}"))
            return Arrival(self._entry(call, record, partition), malformed)
        entry = self._entry(call, record, partition)
        tool = self.tool(entry)
        if tool is None:
            return Arrival(entry, foreign=True)
        try:
            entry.arguments, entry.key = tool.bind(call.arguments, call.principal)
        except (InvalidArguments, MissingPrincipal) as error:
            return Arrival(entry, refusal_for(error))
        return Arrival(entry, expired() if is_late(call) else None)

    def place(self, arrivals: Iterable[Arrival], known: Iterable[bytes]) -> None:
        """Find the keys of calls that only other workers can run, from those workers' specs."""
        specs: dict[str, dict[int, ToolSpec]] = {}
        for spec in map(ToolSpec.model_validate_json, known):
            specs.setdefault(spec.name, {})[spec.version] = spec
        keys: dict[tuple[str, int], KeyReader] = {}
        for arrival in arrivals:
            entry, call = arrival.entry, arrival.entry.sent()
            if not (versions := specs.get(entry.tool)):
                message = unknown_tool_message(call.tool, self._toolset.tools)
                arrival.refusal = refused("unknown_tool", message)
                continue
            entry.version = call.tool_version or min(versions)
            spec = versions.get(entry.version) or versions[max(versions)]
            entry.effect = spec.effect
            if (spec.name, spec.version) not in keys:
                keys[spec.name, spec.version] = KeyReader(spec)
            try:
                entry.key = keys[spec.name, spec.version].key(call.arguments, call.principal)
            except (InvalidArguments, MissingPrincipal) as error:
                arrival.refusal = refusal_for(error)

    def _entry(self, call: Call, record: bytes, partition: int) -> Entry:
        name = tool_name(call.tool)
        tool = self._toolset.tools.get(name)
        return Entry(
            ident=identify(self._toolset.name, call.tenant, call.id),
            partition=partition,
            tool=tool.spec.name if tool else printable(name),
            tenant=call.tenant,
            principal=call.principal.id if call.principal else None,
            version=call.tool_version or (tool.spec.version if tool else 1),
            effect=tool.spec.effect if tool else None,
            admitted_at=time.monotonic(),
            record=record,
            call=call,
        )


def refusal_for(error: InvalidArguments | MissingPrincipal) -> Refused:
    code = "forbidden" if isinstance(error, MissingPrincipal) else "invalid_arguments"
    return refused(code, unicode(str(error)))


def is_late(call: Call) -> bool:
    return call.deadline is not None and call.deadline.timestamp() < time.time()
