"""Whether a call may run unasked."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from ..contracts.messages import Principal
from .checks import check_count
from .context import Context

Autonomy = Literal["auto", "inform", "confirm", "escalate"]
AutonomyRule = Callable[[Principal | None, dict[str, Any], Context], Autonomy | Awaitable[Autonomy]]


def progressive(*, after: int) -> AutonomyRule:
    """`confirm` until `after` approved calls of the principal have succeeded, and then `inform`.

    A denial starts the count again.
    """
    check_count("after", after)

    async def rule(
        principal: Principal | None, arguments: dict[str, Any], ctx: Context
    ) -> Autonomy:
        return "inform" if ctx.approved_successes >= after else "confirm"

    return rule
