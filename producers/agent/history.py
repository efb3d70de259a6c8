"""The messages that a model is shown."""

from collections.abc import Iterator
from dataclasses import replace

from .feedback import answer_for
from .model import Step
from .state import State


def messages_of(state: State) -> Iterator[str | Step]:
    """The request, and the turns that have been answered."""
    yield state.start.prompt
    for each in state.rounds:
        if each.told:
            yield from each.asked.said
            yield Step(turn=each.asked.turn, answers=each.told.answers)


def inherited(earlier: list[State], state: State, max_chars: int) -> list[str | Step]:
    """The messages of the runs that `state` continues."""
    messages: list[str | Step] = []
    for old, new in zip(earlier, [*earlier[1:], state], strict=False):
        messages += messages_of(old)
        if old.rounds and not (last := old.rounds[-1]).told:
            answers = tuple(answer_for(each, (), max_chars)[0] for each in last.tries)
            messages += *last.asked.said, Step(turn=last.asked.turn, answers=answers)
        if _setting(old) != _setting(new):  # a provider signs its turns over all before them
            messages = [
                m if isinstance(m, str) else replace(m, turn=replace(m.turn, native=None))
                for m in messages
            ]
    return messages


def _setting(state: State) -> object:
    return state.start.instructions, state.start.tools, state.start.builtins
