"""What no schema allows: values that JSON can't carry, or that have two meanings."""

import math
import re
from collections.abc import Callable
from typing import Any

from pydantic_core import to_jsonable_python

from .. import jsontext
from ..bounds import MAX_DEPTH
from ..numbers import Written, canonical
from .problems import Path, Problem, steps

# Models encode twice, and a proxy may add a layer. Each layer costs a parse.
_MAX_ENCODINGS = 4
# A larger whole number has no float, and most JSON parsers fail on it.
_MAX_INTEGER_BITS = 1023
_SURROGATE = re.compile("[\ud800-\udfff]")

# By a scalar's type, a test that `plain` would find no fault with it.
IS_PLAIN: dict[type, Callable[[Any], object]] = {
    str: lambda text: text.isascii() or not _SURROGATE.search(text),
    int: range(-(2**63), 2**63 - 1).__contains__,
    bool: (False, True).__contains__,
}


class Refused:
    """Stands in for a value whose problem is already noted."""


def plain(value: Any, path: Path, depth: int, problems: list[Problem], zeros: bool) -> Any:
    """Copy a value that sits inside `depth` containers, as JSON's own types.

    With `zeros`, a number such as 19.90 stays as it was written.
    """
    kind = type(value)
    if kind is str:
        if value.isascii() or not _SURROGATE.search(value):
            return value
        text = "has half of a surrogate pair; send the whole character"
    elif value is None or kind is bool:
        return value
    elif kind is int:
        if value.bit_length() <= _MAX_INTEGER_BITS:
            return value
        text = "is too large a number"
    elif kind is float:
        if math.isfinite(value):
            return value
        text = f"{'NaN' if math.isnan(value) else 'Infinity'} is not JSON; send a finite number"
    elif kind is Written:
        if value.is_usable:
            return value if zeros or value.is_rounded else float(value)
        text = "has too many digits, or too large an exponent"
    elif not isinstance(value, dict | list | tuple):
        try:  # A producer's UUID, date or enum counts as what it is on the wire.
            return plain(to_jsonable_python(value), path, depth, problems, zeros)
        except ValueError:
            text = f"is a {kind.__name__}, which is not JSON"
    elif depth >= MAX_DEPTH:
        text = f"is nested more than {MAX_DEPTH} levels deep; send something flatter"
    elif isinstance(value, dict):
        return _plain_object(value, path, depth + 1, problems, zeros)
    else:
        return [plain(item, (path, i), depth + 1, problems, zeros) for i, item in enumerate(value)]
    problems.append(Problem(path, text))
    return Refused()


def _plain_object(
    value: dict[Any, Any], path: Path, depth: int, problems: list[Problem], zeros: bool
) -> Any:
    fields = {}
    for name, item in value.items():
        if isinstance(name, str) and (name.isascii() or not _SURROGATE.search(name)):
            fields[name] = plain(item, (path, name), depth, problems, zeros)
        else:
            problems.append(Problem((path, str(name)), "a field's name must be Unicode text"))
    if isinstance(value, jsontext.Repeated):
        problems += (Problem((path, name), "stands twice; send it once") for name in value.names)
    return fields


def decoded(text: str, path: Path, problems: list[Problem], zeros: bool) -> Any:
    """Read JSON text, however often it was encoded. Raise ValueError if it isn't JSON."""
    value = jsontext.loads(text)
    for _ in range(_MAX_ENCODINGS - 1):
        if not isinstance(value, str) or not value.lstrip().startswith(("{", "[", '"')):
            break
        value = jsontext.loads(value)
    return plain(value, path, 0 if path is None else len(steps(path)), problems, zeros)


def not_json(path: Path, error: ValueError) -> Problem:
    return Problem(path, f"is not one complete JSON value ({error}); send it again, whole")


def identity(value: Any) -> str:
    """Text that two values share if JSON Schema calls them equal: 1 and 1.0, but not true."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name!r}:{identity(value[name])}" for name in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(identity, value)) + "]"
    return str(canonical(value)) if isinstance(value, float) else repr(value)
