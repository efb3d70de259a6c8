"""One case being played: which expected call each of the model's calls is, and its answer."""

import json
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from ...contracts.arguments.problems import InvalidArguments, clip
from ...contracts.messages import Applied, Error
from .cases import Case, Expected

_NO_ANSWER = Error(code="unexpected_call", message="This call is not available. Nothing was run.")


class Reply(NamedTuple):
    output: Any = None
    error: Error | None = None
    applied: Applied | None = None


@dataclass
class Slot:
    """What became of an expected call."""

    expected: Expected
    tried: bool = False  # its tool was called in its turn, if only with invalid arguments
    answered: bool = False
    first_mistake: str | None = None  # in the arguments of the first try
    mistake: str | None = None  # in the arguments that were answered


class Stray(NamedTuple):
    """A call that the case does not expect."""

    text: str
    harmless: bool  # a read, and not one that has already failed
    after_failure: bool


class Trial:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.slots = [Slot(call) for call in case.calls]
        self.strays: list[Stray] = []
        self.failure_seen = False

    def begin_turn(self) -> None:
        self.failure_seen = any(slot.answered and slot.expected.error for slot in self.slots)

    def held_back(self, name: str) -> None:
        """Count a call that the loop did not send, as when its turn was cut off."""
        if due := [slot for slot in self._due() if slot.expected.tool == name]:
            _note_try(due[0], "the call could not be sent")
        else:
            tool = self.case.tool(name)
            self._stray(name, harmless=tool is None or tool.effect == "read")

    def answer(self, name: str, raw: object) -> Reply:
        """Valid but wrong arguments get the expected answer, so the later calls are measured."""
        if not (tool := self.case.tool(name)):
            self._stray(name, harmless=True)
            return Reply(error=_NO_ANSWER)
        reads = tool.effect == "read"
        not_applied: Applied | None = None if reads else "no"
        due = [slot for slot in self._due() if slot.expected.tool == tool.name]
        try:
            arguments = tool.reader.read(raw)
        except InvalidArguments as error:
            if due:
                _note_try(due[0], "invalid arguments " + " ".join(str(error).splitlines()[1:-1]))
            else:
                self._stray(name, harmless=True)
            return Reply(None, Error(code="invalid_arguments", message=str(error)), not_applied)
        exact = [slot for slot in due if not _differences(slot.expected, arguments)]
        earlier = self._answered_before(tool.name, arguments)
        if due and (exact or not earlier):
            slot = min(due, key=lambda each: len(_differences(each.expected, arguments)))
            slot.answered = True
            slot.mistake = "; ".join(_differences(slot.expected, arguments)) or None
            _note_try(slot, slot.mistake)
            return _reply(slot.expected, reads)
        self._stray(name, harmless=reads and not (earlier and earlier.error))
        if earlier and (reads or earlier.error):
            return _reply(earlier, reads)
        return Reply(None, _NO_ANSWER, not_applied)

    def _stray(self, name: str, *, harmless: bool) -> None:
        due = " or ".join(dict.fromkeys(slot.expected.tool for slot in self._due())) or "no call"
        text = f"called {clip(name)}, but {due} was expected"
        self.strays.append(Stray(text, harmless, self.failure_seen))

    def _due(self) -> list[Slot]:
        waiting = [slot for slot in self.slots if not slot.answered]
        return list(takewhile(lambda slot: slot.expected.any_order, waiting)) or waiting[:1]

    def _answered_before(self, tool: str, arguments: dict[str, Any]) -> Expected | None:
        done = (slot.expected for slot in reversed(self.slots) if slot.answered)
        return next((e for e in done if e.tool == tool and not _differences(e, arguments)), None)


def _note_try(slot: Slot, mistake: str | None) -> None:
    if not slot.tried:
        slot.tried, slot.first_mistake = True, mistake


def _reply(expected: Expected, reads: bool) -> Reply:
    usual: Applied = "no" if expected.error else "yes"
    return Reply(expected.output, expected.error, expected.applied or (None if reads else usual))


def _differences(expected: Expected, sent: dict[str, Any]) -> list[str]:
    wanted = expected.arguments
    return [
        f"{clip(name)} is {_show(sent, name)}, not {_show(wanted, name)}"
        for name in wanted | sent
        if sent.get(name) != wanted.get(name)
        and not (name in expected.free_text and sent.get(name))
    ]


def _show(arguments: dict[str, Any], name: str) -> str:
    return clip(json.dumps(arguments[name], ensure_ascii=False)) if name in arguments else "absent"
