"""Where the marks of a chart go, as percentages of its width and height."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ..admin.story import CallSummary


class Span(NamedTuple):
    call: CallSummary
    left: float
    waited: float
    ran: float


def ceiling(values: Sequence[float | None]) -> float:
    """The round number at the top of an axis."""
    most = max(filter(None, values), default=1)
    unit = 10.0 ** math.floor(math.log10(most))
    return next(unit * step for step in (1, 2, 4, 6, 8, 10) if unit * step >= most * (1 - 1e-9))


def timeline(calls: list[CallSummary]) -> tuple[list[Span], float]:
    """For calls in their order: each one's wait and its last attempt, and the seconds in all."""
    if not calls:
        return [], 0
    now = datetime.now(UTC)
    start = min(call.admitted_at for call in calls)
    seconds = max(max((call.finished_at or now) - start for call in calls).total_seconds(), 0.001)

    def place(at: datetime) -> float:
        return min(max((at - start).total_seconds() / seconds, 0), 1) * 99

    spans = []
    for call in calls:
        left, right = place(call.admitted_at), place(call.finished_at or now)
        ran = call.attempts and call.state not in ("incoming", "delayed", "waiting", "awaiting")
        began = min(place(call.started_at), right) if ran and call.started_at else right
        spans.append(Span(call, left, began - left, max(right - began, 0.6)))
    return spans, seconds
