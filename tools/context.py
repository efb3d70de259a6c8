"""What a tool knows of the call that it runs."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

from ..contracts.messages import Principal

if TYPE_CHECKING:
    from asyncpg import Connection, Record


@dataclass(slots=True, kw_only=True)
class Context:
    """Every field has a default, so that a test can call a tool with `Context()`."""

    call_id: str = ""
    attempt: int = 1
    principal: Principal | None = None
    deadline: datetime | None = None
    deps: Any = None
    """What the toolset's lifespan opened."""
    db: "Connection[Record]" = cast(Any, None)  # noqa: RUF009
    """A connection to the ledger's database. A transactional tool writes through it."""
    idempotency_key: str = ""
    """The same for every attempt of a call, and after a replay."""
    fencing_token: int = 0
    """Grows with every attempt on the key."""
    approved_successes: int = 0
    """For an autonomy function: the principal's approved calls of this tool that have succeeded
    since the last denial."""
