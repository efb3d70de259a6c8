"""Reading a model's arguments by a tool's JSON Schema, alike in producers and workers.

What has one meaning is accepted. What is cut off, invented or ambiguous is refused.
"""

from copy import deepcopy
from typing import Any

from .compiler import Compiler
from .problems import Problem, refusal, show
from .reading import Reading
from .scalars import Scalars
from .schemas import Document
from .values import Refused, decoded, not_json, plain


class ArgumentReader:
    """Compiles a schema once, or raises ValueError if it can't be used.

    With `zeros`, a number such as 19.90 stays as it was written, which a Decimal can tell.
    """

    def __init__(self, schema: dict[str, Any], *, zeros: bool = False) -> None:
        self._zeros = zeros
        root = Document(schema).root
        self._read = Compiler().reader(root)
        self.scalars = Scalars(root)

    def read(self, raw: object) -> dict[str, Any]:
        """Return valid arguments with their defaults, sharing nothing with `raw`."""
        if self.scalars.fit(raw):
            return self.scalars.with_defaults(raw)
        arguments, reading = self.examine(raw)
        if reading.problems:
            raise refusal(reading.problems)
        for fields, name, default in reading.defaults:
            fields[name] = deepcopy(default)
        return arguments

    def examine(self, raw: object) -> tuple[dict[str, Any], Reading]:
        """Return the arguments without defaults, and the problems for the caller to add to."""
        reading = Reading(zeros=self._zeros)
        try:
            arguments = self._read(_sent_object(raw, reading), None, reading)
        except RecursionError:
            raise refusal([Problem(None, "is nested too deeply; send something flatter")]) from None
        return arguments, reading


def _sent_object(raw: object, reading: Reading) -> dict[str, Any]:
    problems = reading.problems
    if not isinstance(raw, str):
        value = plain(raw, None, 0, problems, reading.zeros)
    elif raw.strip() in ("", '""'):
        value = None
    else:
        try:
            value = decoded(raw, None, problems, reading.zeros)
        except ValueError as error:
            raise refusal([not_json(None, error)]) from None
    if isinstance(value, dict):
        return value
    if value is None:
        return {}
    if not isinstance(value, Refused):
        problems.insert(0, Problem(None, show(value), ("one JSON object",)))
    raise refusal(problems)
