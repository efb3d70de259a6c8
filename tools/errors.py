"""How a tool says that it did not succeed."""

from typing import Any

from ..contracts.bounds import MAX_ID_CHARS
from .checks import check_seconds


class _Copyable(Exception):
    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy would give `args` to `__init__`, and a subclass may take others."""
        return type(self).__new__, (type(self),), {"args": self.args, **vars(self)}


class ToolError(_Copyable):
    """A final answer. Write the message for the model: what was wrong, and what to do.

    `retryable` says that a new call with the same arguments is safe and might succeed.
    """

    def __init__(
        self, code: str, message: str, *, details: Any = None, retryable: bool = False
    ) -> None:
        if not isinstance(code, str) or not 0 < len(code) <= MAX_ID_CHARS:
            raise ValueError("a ToolError's code is a short string, such as 'order_not_found'")
        self.code = code
        self.message = str(message)
        self.details = details
        self.retryable = bool(retryable)
        super().__init__(code, self.message)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class TryAgain(_Copyable):
    """Nothing happened, so the call may be retried whatever its effect, `after` seconds on."""

    def __init__(self, message: str = "", *, after: float | None = None) -> None:
        if after is not None:
            check_seconds("TryAgain's after", after, zero=True)
        self.message = str(message)
        self.after = after
        super().__init__(self.message)


class Cancelled(Exception):
    """Raised by `ctx.progress`. Let it out, or undo the work and raise ToolError."""
