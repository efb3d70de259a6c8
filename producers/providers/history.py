"""A conversation made ready for one API, whichever API wrote its turns."""

import copy
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..agent.model import Answer, Conversation, Step, ToolCall
from .values import plain

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@dataclass(frozen=True)
class Format:
    """How an API writes the assistant's turn."""

    api: str
    id_field: str
    calls_in: Callable[[Any], list[Any]]
    rebuild: Callable[[str, list[ToolCall]], Any]

    def native(self, turn: Any) -> Any:
        return {"api": self.api, "turn": plain(turn)}


@dataclass(frozen=True)
class Exchange:
    """A turn in the API's JSON, and each answer with the id of its call."""

    turn: Any
    answers: list[tuple[str, Answer]]


def history(conversation: Conversation, form: Format) -> Iterator[str | Exchange]:
    """An id depends only on what comes before it, so a longer history starts the same."""
    used: set[str] = set()
    spare = (f"call{number:05}" for number in itertools.count(1))
    for message in conversation.messages:
        if isinstance(message, str):
            yield message
        elif message.answers or message.turn.text.strip():  # An empty turn would be rejected.
            turn = _turn(message, form)
            answers = []
            for call, answer in zip(form.calls_in(turn), message.answers, strict=True):
                label = call.get(form.id_field)
                while (
                    not (isinstance(label, str) and _PORTABLE_ID.fullmatch(label)) or label in used
                ):
                    label = next(spare)
                call[form.id_field] = label
                used.add(label)
                answers.append((label, answer))
            yield Exchange(turn, answers)


def _turn(step: Step, form: Format) -> Any:
    native = step.turn.native
    ours = isinstance(native, dict) and native.get("api") == form.api
    if ours and len(form.calls_in(native["turn"])) == len(step.answers):
        return copy.deepcopy(native["turn"])
    calls = [
        ToolCall(re.sub(r"[^A-Za-z0-9_-]", "_", call.tool)[:64] or "_", call.arguments)
        for call in step.turn.calls[: len(step.answers)]
    ]
    return form.rebuild(step.turn.text, calls)
