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
_ANY_ID = re.compile(r".+")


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


def history(conversation: Conversation, form: Format, model: str) -> Iterator[str | Exchange]:
    """An id depends only on what comes before it, so a longer history starts the same.

    A model gets its own ids back in any form: Kimi reads the tool's name from them.
    """
    used: set[str] = set()
    spare = (f"call{number:05}" for number in itertools.count(1))
    for message in conversation.messages:
        if isinstance(message, str):
            yield message
        elif message.answers or message.turn.text.strip():  # An empty turn would be rejected.
            turn = _turn(message, form)
            is_own = _author(message) == (form.api, model)
            answers, takes = [], _ANY_ID if is_own else _PORTABLE_ID
            for call, answer in zip(form.calls_in(turn), message.answers, strict=True):
                label = call.get(form.id_field)
                while not (isinstance(label, str) and takes.fullmatch(label)) or label in used:
                    label = next(spare)
                call[form.id_field] = label
                used.add(label)
                answers.append((label, answer))
            yield Exchange(turn, answers)


def _author(step: Step) -> tuple[str | None, str | None]:
    """The API and the model that wrote it."""
    native = step.turn.native if isinstance(step.turn.native, dict) else {}
    return native.get("api"), native.get("model")


def _turn(step: Step, form: Format) -> Any:
    native = step.turn.native
    if _author(step)[0] == form.api and len(form.calls_in(native["turn"])) == len(step.answers):
        return copy.deepcopy(native["turn"])
    calls = [
        ToolCall(re.sub(r"[^A-Za-z0-9_-]", "_", call.tool)[:64] or "_", call.arguments)
        for call in step.turn.calls[: len(step.answers)]
    ]
    return form.rebuild(step.turn.text, calls)
