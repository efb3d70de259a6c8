"""From a record's bytes to an entry with its key, or to the reason why it can't run."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, cast

from ..contracts.actions import fingerprint
from ..contracts.arguments import ArgumentReader
from ..contracts.jsontext import printable
from ..contracts.keys import KeyReader, MissingPrincipal
from ..contracts.messages import Call, Effect, Error
from ..contracts.names import tool_name, unknown_tool_message
from ..contracts.problems import InvalidArguments
from ..contracts.records import Malformed, identify, read_call
from ..contracts.stored import StoredSpec
from ..tools import Toolset
from ..tools.tool import Tool
from .entry import Entry
from .outcomes import Dead, Refused, expired, refused
from .output import unicode
from .secrets import Secrets

# The tool of a record so broken that nobody can be answered. No call can have an empty name.
UNREADABLE = ""


@dataclass(slots=True)
class Arrival:
    entry: Entry
    refusal: Refused | Dead | None = None
    foreign: bool = False  # this worker lacks the tool, and `Reader.place` has yet to look it up
    forgotten: bool = False  # the record is so old that its id may have been pruned
    sent_at: float = 0  # when Kafka took the record, in seconds since 1970

    @property
    def is_from_model(self) -> bool:
        call = self.entry.sent()
        return call.model_turn is not None or call.receipt is not None


class Reader:
    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset
        self._lowest = {name: tool.spec.version for name, tool in toolset.tools.items()}
        self._withdrawn_at: dict[tuple[str, int], float] = {}
        self.holders: set[tuple[str, int]] = set()  # the fleet's tools with on_dead="hold"
        self.secrets = Secrets(self.tool)
        self.secrets.learn(tool.spec for tool in toolset.versions.values())

    def meet(self, offered: Collection[str], specs: Iterable[bytes]) -> None:
        """Learn what the live workers offer, as `name@version`, and the ledger's specs."""
        lowest = {name: tool.spec.version for name, tool in self._toolset.tools.items()}
        for name, _, version in (each.partition("@") for each in offered):
            lowest[name] = min(int(version), lowest.get(name, int(version)))
        self._lowest = lowest
        self._withdrawn_at = {
            (spec.name, spec.version): self.last_offered_at(spec.name, spec.version)
            for spec in self._learn(specs)
            if f"{spec.name}@{spec.version}" not in offered
        }

    def last_offered_at(self, name: str, version: int) -> float:
        """When a live worker last had this version, as far as this worker has seen."""
        return self._withdrawn_at.get((name, version), time.monotonic())

    def _learn(self, stored: Iterable[bytes]) -> list[StoredSpec]:
        specs = list(map(StoredSpec.model_validate_json, stored))
        self.secrets.learn(specs)
        self.holders.update((s.name, s.version) for s in specs if s.on_dead != "continue")
        return specs

    def tool(self, entry: Entry) -> Tool | None:
        """The entry's tool, if this worker has it in that version."""
        return self._toolset.versions.get((entry.tool, entry.version))

    def read(self, record: bytes, partition: int, stand_in_id: str, pinned: int = 0) -> Arrival:
        """Never raises. `stand_in_id` is for a record with no id that can be read."""
        try:
            call = read_call(record)
        except Malformed as error:
            call = error.call or Call.model_construct(id=stand_in_id, tool=UNREADABLE)
            advice = " Nothing was run. Mend it, and send it under a new id."
            malformed = Dead(Error(code="malformed", message=f"{error}{advice}"))
            return Arrival(self._entry(call, record, partition), malformed)
        entry = self._entry(call, record, partition)
        entry.version = pinned or call.tool_version or self._lowest.get(entry.tool, 0)
        if self._toolset.require_principal and not entry.principal:
            return Arrival(entry, refused("forbidden", "This tool needs a principal with an id."))
        tool = self.tool(entry)
        if tool is None:
            return Arrival(entry, foreign=True)
        entry.effect = tool.spec.effect
        try:
            entry.arguments, entry.key = tool.bind(call.arguments, call.principal)
        except (InvalidArguments, MissingPrincipal) as error:
            return Arrival(entry, refusal_for(error))
        if entry.writes or tool.cache:
            entry.action = action_of(entry, tool, entry.arguments)
        return Arrival(entry, expired() if is_late(call) else None)

    def place(self, arrivals: Iterable[Arrival], known: Iterable[bytes]) -> None:
        """Find the keys of calls that only other workers can run, from those workers' specs."""
        specs: dict[str, dict[int, StoredSpec]] = {}
        for spec in self._learn(known):
            specs.setdefault(spec.name, {})[spec.version] = spec
        readers: dict[tuple[str, int], tuple[KeyReader, ArgumentReader]] = {}
        for arrival in arrivals:
            entry, call = arrival.entry, arrival.entry.sent()
            if not (versions := specs.get(entry.tool)):
                message = unknown_tool_message(call.tool, self._toolset.tools)
                arrival.refusal = refused("unknown_tool", message)
                continue
            entry.version = entry.version or min(versions)
            if entry.version not in versions:
                arrival.refusal = _unknown_version(entry, versions)
                continue
            spec = versions[entry.version]
            entry.effect = cast(Effect, spec.effect)  # as it is, or the call would lose its place
            if (spec.name, spec.version) not in readers:
                try:
                    made = KeyReader(spec), ArgumentReader(spec.input_schema)
                except ValueError:
                    arrival.refusal = _too_new(spec)
                    continue
                readers[spec.name, spec.version] = made
            keys, arguments = readers[spec.name, spec.version]
            try:
                entry.key = keys.key(call.arguments, call.principal)
                if entry.writes:  # without the tool's validators, until a worker with them runs it
                    read = arguments.read(call.arguments)
                    entry.action = fingerprint(entry.tool, entry.tenant, entry.principal, read)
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
            effect=tool.spec.effect if tool else None,
            admitted_at=time.monotonic(),
            record=record,
            call=call,
        )


def _unknown_version(entry: Entry, versions: Iterable[int]) -> Refused:
    known = ", ".join(map(str, sorted(versions)))
    message = f"{entry.tool} has no version {entry.version}. Nothing was run. It has had: {known}."
    return refused("unknown_tool", message)


def _too_new(spec: StoredSpec) -> Dead:
    message = (
        f"The call reached a worker whose toolrail is too old to read the key or the schema of "
        f"{spec.name}. It may work later."
    )
    return Dead(Error(code="retries_exhausted", message=message, retryable=True))


def refusal_for(error: InvalidArguments | MissingPrincipal) -> Refused:
    code = "forbidden" if isinstance(error, MissingPrincipal) else "invalid_arguments"
    return refused(code, unicode(str(error)))


def action_of(entry: Entry, tool: Tool, arguments: dict[str, Any]) -> int:
    try:
        asked = tool.asked(entry.sent().arguments, arguments)
        return fingerprint(entry.tool, entry.tenant, entry.principal, asked)
    except Exception:  # a validator has made something that has no plain form
        return fingerprint(entry.tool, entry.tenant, entry.principal, entry.sent().arguments)


def is_late(call: Call) -> bool:
    return call.deadline is not None and call.deadline.timestamp() < time.time()
