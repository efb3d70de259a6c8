"""The state of reading one call's arguments, and the repairs that have one meaning."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..numbers import read_float
from .problems import Path, Problem
from .values import Refused, decoded, not_json, plain

_INTEGER = re.compile(r"(-?(?:0|[1-9][0-9]{0,299}))(\.0+)?")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
# From here on a float no longer says which whole number was written.
MAX_EXACT_FLOAT = 2**53

Read = Callable[[Any, Path, "Reading"], Any]


class Outcome(NamedTuple):
    value: Any
    problems: list[Problem]
    repairs: int


class Reading:
    """What has been found so far in one call's arguments."""

    __slots__ = ("defaults", "memory", "problems", "repairs", "zeros")

    def __init__(self, *, zeros: bool) -> None:
        self.zeros = zeros  # whether 19.90 stays so
        self.problems: list[Problem] = []
        self.repairs = 0
        # Filled in last, so that rules judge what was sent: (object, name, default).
        self.defaults: list[tuple[dict[str, Any], str, Any]] = []
        # An entry holds on to its value, so that no other value can take that id.
        self.memory: dict[tuple[Read, int], tuple[Any, Outcome]] = {}

    def trial(self, read: Read, value: Any, path: Path) -> Outcome:
        """Read a value, and leave it to the caller whether that counts."""
        before = self.problems, self.repairs
        self.problems, self.repairs = [], 0
        outcome = Outcome(read(value, path, self), self.problems, self.repairs)
        self.problems, self.repairs = before
        return outcome

    def adopt(self, outcome: Outcome) -> Any:
        self.problems += outcome.problems
        self.repairs += outcome.repairs
        return outcome.value


def remembered(read: Read) -> Read:
    """Read each value once, however many members of the unions around it ask."""

    def recall(value: Any, path: Path, reading: Reading) -> Any:
        kind = type(value)
        if kind is not dict and kind is not list and not (kind is str and _opener(value)):
            return read(value, path, reading)
        key = read, id(value)
        if key not in reading.memory:
            reading.memory[key] = value, reading.trial(read, value, path)
        return reading.adopt(reading.memory[key][1])

    return recall


def _opener(text: str) -> str:
    start = text.lstrip()[:2]
    return start[0] if start.startswith(("{", "[", '"{', '"[', '"\\')) else ""


@remembered
def _container(text: str, path: Path, reading: Reading) -> Any:
    try:
        return decoded(text, path, reading.problems, reading.zeros)
    except ValueError as error:
        reading.problems.append(not_json(path, error))
        return Refused()


def from_text(text: str, kinds: set[type], path: Path, reading: Reading) -> Any:
    """The value of one of `kinds` that the text spells in JSON, or else the text."""
    if int in kinds and (whole := _INTEGER.fullmatch(text)):
        return int(whole[1])
    if float in kinds and _NUMBER.fullmatch(text) and math.isfinite(number := read_float(text)):
        return plain(number, path, 0, reading.problems, reading.zeros)
    if bool in kinds and text in ("true", "false"):
        return text == "true"
    opener = _opener(text)
    if (dict in kinds and opener in ("{", '"')) or (list in kinds and opener in ("[", '"')):
        return _container(text, path, reading)
    return text
