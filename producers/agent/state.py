"""What a run's records add up to. No I/O, so that a resumed run sees what the first one saw."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from ...contracts.arguments.problems import InvalidArguments
from ...contracts.arguments.reader import ArgumentReader
from ...contracts.bounds import MAX_ID_CHARS
from ...contracts.jsontext import dumps
from ...contracts.keys import KeyReader, Keys
from ...contracts.messages import Call, CatalogEntry, Result
from ...contracts.names import tool_name
from ...contracts.templates import MissingPrincipal
from ..wording import awaits_operator
from .model import Step
from .records import Asked, Heard, Record, Sent, Started, Stopped, Told
from .run import Run, call_id, wire_run_id

_MISTAKES = ("invalid_arguments", "unknown_tool", "refused_by_check", "earlier_write_open")


@dataclass(eq=False)
class Try:
    """One call that the model made, and what has become of it."""

    call: Call
    turn: int
    entry: CatalogEntry | None
    is_builtin: bool
    sent_at: datetime | None = None
    result: Result | None = None
    unanswered: bool = False  # the run stopped waiting, though a result may have come since

    @property
    def is_write(self) -> bool:
        return self.entry is not None and self.entry.effect != "read"

    @property
    def is_settled(self) -> bool:
        return self.is_builtin or self.unanswered or self.result is not None

    @property
    def is_pending(self) -> bool:
        return self.sent_at is not None and self.result is None

    @property
    def is_doubtful(self) -> bool:
        unknown = self.result is not None and self.result.applied == "unknown"
        return self.is_write and (self.unanswered or self.is_pending or unknown)

    @property
    def awaits_operator(self) -> bool:
        return self.is_write and self.result is not None and awaits_operator(self.result)

    @property
    def is_mistake(self) -> bool:
        """Whether the model can mend it by making a better call."""
        error = self.result and self.result.error
        return bool(error and error.source == "toolrail" and error.code in _MISTAKES)

    @cached_property
    def keys(self) -> Keys:
        with contextlib.suppress(InvalidArguments, MissingPrincipal):
            if self.entry:
                return KeyReader(self.entry).keys(self.call.arguments, self.call.principal)
        return ()

    def arguments(self) -> dict[str, Any]:
        """As the worker reads them. Raises InvalidArguments."""
        assert self.entry
        return ArgumentReader(self.entry.input_schema).read(self.call.arguments)

    @cached_property
    def meaning(self) -> tuple[str, str]:
        """Equal for two spellings of one call."""
        with contextlib.suppress(InvalidArguments):
            if self.entry:
                return self.entry.name, dumps(self.arguments(), sort_keys=True, default=str)
        return self.call.tool, repr(self.call.arguments)

    @property
    def targets(self) -> set[tuple[str, str]]:
        """The tool with each of its keys. With no key, only an equal call is the same write."""
        return {(self.call.tool, key) for key in self.keys} or {self.meaning}

    def overlaps(self, other: "Try") -> bool:
        """Whether they are calls of one tool that share a key, or that both have none."""
        on_one_record = self.keys == other.keys or not set(self.keys).isdisjoint(other.keys)
        return self.call.tool == other.call.tool and on_one_record


@dataclass
class Round:
    """A whole turn of the model, with its calls."""

    asked: Asked
    tries: list[Try] = field(default_factory=list)
    told: Told | None = None


class State:
    def __init__(self, start: Started) -> None:
        self.start = start
        self.principal = start.principal
        self.tools = {entry.name: entry for entry in start.tools}
        self.asked: list[Asked] = []  # with the turns that were cut off
        self.rounds: list[Round] = []
        self.tries: dict[str, Try] = {}
        self.stopped: Stopped | None = None
        self.parked: set[str] = set()  # calls for whose approval or completion it has ever returned

    @property
    def is_over(self) -> bool:
        return self.stopped is not None and self.stopped.final

    def apply(self, record: Record) -> None:
        self.stopped = None
        match record:
            case Asked():
                self.asked.append(record)
                if not record.turn.cut_off:
                    tries = list(self._tries(record, len(self.rounds) + 1))
                    self.rounds.append(Round(record, tries))
                    self.tries.update((each.call.id, each) for each in tries)
            case Sent():
                for id in record.ids:
                    self.tries[id].sent_at = record.at
            case Heard():
                for result in record.results:
                    self.tries[result.id].result = result
                for id in record.unanswered:
                    self.tries[id].unanswered = True
            case Told():
                self.rounds[-1].told = record
            case Stopped():
                self.stopped = record
                self.parked.update(notice.id for notice in record.awaiting + record.deferred)

    def _tries(self, asked: Asked, turn: int) -> Iterator[Try]:
        builtins = {spec.name for spec in self.start.builtins}
        for position, made in enumerate(asked.turn.calls, 1):
            entry = self.tools.get(name := tool_name(made.tool))
            call = Call(
                id=call_id(self.start.run_id, turn, position),
                # A name that no call can carry is still answered, as an unknown tool.
                tool=name.encode(errors="backslashreplace").decode()[:MAX_ID_CHARS] or "?",
                tool_version=entry.version if entry else None,
                arguments=made.arguments,
                principal=self.principal,
                run_id=wire_run_id(self.start.run_id),
            )
            yield Try(call, turn, entry, name in builtins)

    def steps(self) -> list[Step]:
        return [
            Step(turn=each.asked.turn, answers=each.told.answers if each.told else ())
            for each in self.rounds
        ]

    def run(self) -> Run:
        costs = [each.cost for each in self.asked if each.cost is not None]
        run = Run(
            run_id=self.start.run_id,
            reason="The run is under way, or was interrupted.",
            text=self.asked[-1].turn.text if self.asked else "",
            results=[each.result for each in self.tries.values() if each.result],
            failed_writes=self._failed_writes(),
            pending=[id for id, each in self.tries.items() if each.is_pending],
            steps=self.steps(),
            turns=len(self.asked),
            tokens=sum(each.turn.tokens for each in self.asked),
            cost=sum(costs) if costs else None,
        )
        if stopped := self.stopped:
            run.status, run.reason = stopped.status, stopped.reason
            run.awaiting, run.deferred = list(stopped.awaiting), list(stopped.deferred)
        return run

    def _failed_writes(self) -> list[str]:
        """A try in a later turn stands in for one failure. Nothing stands in for a doubt."""
        failed: list[Try] = []
        for each in self.tries.values():
            if not (each.result or each.sent_at):
                continue
            if mended := next((old for old in failed if _is_retry(each, old)), None):
                failed.remove(mended)
            may_write = each.is_write or each.entry is None  # a tool that the run does not have
            if may_write and (each.result is None or each.result.status != "ok"):
                failed.append(each)
        return [each.call.id for each in failed]


def _is_retry(new: Try, old: Try) -> bool:
    if old.turn == new.turn or old.result is None or old.result.applied != "no":
        return False
    if old.entry is None:  # the name was wrong
        return bool(old.call.arguments == new.call.arguments)
    if old.is_mistake and old.result.error and old.result.error.code == "invalid_arguments":
        return old.entry is new.entry and (not old.keys or set(old.keys) == set(new.keys))
    return old.meaning == new.meaning
