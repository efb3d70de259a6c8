"""What a tool says of work that takes time: that it goes on, how far it is, and how it ended."""

from collections.abc import Awaitable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..contracts.bounds import MAX_CHECKPOINT_BYTES, MAX_DEPTH
from ..contracts.jsontext import deeper_than, dumps
from .workflows import Undo

_MAX_COUNT = 2**63  # so that any reader can take it


@dataclass(frozen=True)
class Applied:
    """From a `reconcile=` function: the write took effect, and this is its output."""

    output: Any = None


@dataclass(frozen=True)
class NotApplied:
    """From a `reconcile=` function: the provider has no trace of the write, or has failed it."""


@dataclass(frozen=True)
class Deferral:
    """What `ctx.defer` gives."""

    timeout: float


class Progress(NamedTuple):
    done: float | None
    total: float | None
    message: str
    checkpoint: bytes | None  # as JSON


class Host(Protocol):
    """The attempt, as its context sees it."""

    def report(self, progress: Progress) -> Awaitable[None]: ...

    def defer(self, seconds: float) -> None: ...

    async def step(
        self, tool: str, arguments: Any, undo: Undo | None, version: int | None
    ) -> Any: ...

    async def sleep(self, seconds: float) -> None: ...


class _Nothing:
    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


NO_WAIT: Awaitable[None] = _Nothing()  # which need not be awaited


def checked_progress(done: Any, total: Any, message: object, checkpoint: Any) -> Progress:
    """Raises ValueError."""
    for count in (done, total):
        if count is not None and not (type(count) in (int, float) and 0 <= count < _MAX_COUNT):
            raise ValueError(f"done and total must be numbers, 0 or more, not {count!r}")
    return Progress(done, total, str(message), None if checkpoint is None else _encoded(checkpoint))


def _encoded(checkpoint: Any) -> bytes:
    try:
        if deeper_than(checkpoint, MAX_DEPTH):
            raise ValueError(f"it nests more than {MAX_DEPTH} levels deep")
        text = dumps(checkpoint, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
        encoded = text.encode()
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the checkpoint must be plain JSON, and was not stored: {error}"
        ) from None
    if len(encoded) > MAX_CHECKPOINT_BYTES:
        raise ValueError(
            f"the checkpoint has {len(encoded):,} bytes, and the limit is "
            f"{MAX_CHECKPOINT_BYTES:,}; it was not stored, so keep the data elsewhere and name it"
        )
    return encoded
