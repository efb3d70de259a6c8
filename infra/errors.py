"""Failures whose message is all that the user needs."""

from typing import Any


class ToolrailError(Exception):
    """Something that the user can mend. The message says what, and how."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy would give `args` to `__init__`, and a subclass may take others."""
        return type(self).__new__, (type(self),), {"args": self.args, **vars(self)}


class Unreachable(ToolrailError, ConnectionError):
    """Kafka or PostgreSQL did not answer."""
