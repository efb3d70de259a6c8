"""Finding a repeated field, which encoding an object again would silently merge."""

from typing import Any

from .jsontext import Repeated


def first_repeated(value: Any) -> str | None:
    """The path of a field that stood more than once in the text that `jsontext.loads` read."""
    if isinstance(value, Repeated):
        return value.names[0]
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (path := first_repeated(item)) is not None:
                return f"{name}.{path}"
    return None
