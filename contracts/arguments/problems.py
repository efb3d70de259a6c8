"""What is wrong with a call's arguments, and the message that tells the model."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ..bounds import MAX_MESSAGE_CHARS
from ..jsontext import printable

# A place in the arguments: None for the whole, or (the parent's place, a name or an index).
Path: TypeAlias = "tuple[Path, str | int] | None"

# Enough of a sent value or name to recognise it.
_MAX_ECHO_CHARS = 80
# Room for a long enum, while one problem can't crowd out the others.
_MAX_LINE_CHARS = MAX_MESSAGE_CHARS // 4
# What one array or union reports, since each level around it goes over them again. They fill a
# message.
MAX_PART_PROBLEMS = 200
_ADVICE = "Nothing was run. Correct the arguments and call again."


class InvalidArguments(ValueError):
    """The arguments can't be used. str() is the message for the model."""


class Problem(NamedTuple):
    path: Path
    text: str
    # What would have fitted, when the value is of another type or outside an enum.
    expected: tuple[str, ...] = ()
    # The field allows one value only, so it tells the members of a union apart.
    is_tag: bool = False


def steps(path: Path) -> list[str | int]:
    """The names and indexes that lead to a place."""
    found = []
    while path is not None:
        path, step = path
        found.append(step)
    return found[::-1]


def clip(text: str, chars: int = _MAX_ECHO_CHARS) -> str:
    """Make untrusted text printable and short."""
    text = printable(text[: chars + 1])
    return text if len(text) <= chars else text[: chars - 3] + "..."


def show(value: Any) -> str:
    """Name a value that was sent, at a cost that doesn't depend on its size."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "an array"
    if isinstance(value, str):
        value = value[:_MAX_ECHO_CHARS]
    return clip(json.dumps(value, ensure_ascii=False))


def refusal(problems: Sequence[Problem]) -> InvalidArguments:
    """Put the problems in one message, and count those that don't fit."""
    lines = ["Invalid arguments:"]
    room = MAX_MESSAGE_CHARS - 200  # for the first line and the last two
    for shown, problem in enumerate(problems):
        place = "".join(
            f"[{step}]" if isinstance(step, int) else f".{clip(step)}"
            for step in steps(problem.path)
        )
        place = clip(place.removeprefix("."), _MAX_LINE_CHARS // 2) or "arguments"
        text = problem.text
        if problem.expected:
            text = f"got {text}, but expected {' or '.join(problem.expected)}"
        line = clip(f"- {place}: {text}", _MAX_LINE_CHARS)
        room -= len(line) + 1
        if room < 0:
            lines.append(f"- and at least {len(problems) - shown} more")
            break
        lines.append(line)
    return InvalidArguments("\n".join([*lines, _ADVICE]))
