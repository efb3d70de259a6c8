"""How the tools are used, computed from the ledger when it is asked for."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel

from ...contracts.jsontext import dumps, loads, printable
from ...contracts.problems import clip
from ...contracts.redaction import MASK
from ...infra.errors import ToolrailError
from ...infra.ledger import Row
from ...infra.ledger.times import FIRST
from .session import Session, as_bytes
from .views import shown_call

TOP = 5  # errors, sequences and values
SAMPLE_CALLS = 500  # of each tool; their records are parsed in this process
MAX_SAMPLE_BYTES = 8 * 1024
STEPS = 60


class Count(BaseModel):
    value: str
    count: int


class Sequence(BaseModel):
    tools: list[str]
    count: int


class Spread(BaseModel):
    """The values of one argument, in a sample of the newest calls."""

    name: str
    given: int
    distinct: int
    common: list[Count]
    """As JSON, and cut short if long."""
    least: float | None
    most: float | None


class ToolStats(BaseModel):
    tool: str
    toolset: str
    calls: int
    ok: int
    success_rate: float
    p50_seconds: float
    """From admission to the result."""
    p95_seconds: float
    errors: list[Count]
    stepped_in: int
    """The calls about which a person has decided something."""
    decisions: list[Count]
    sequences: list[Sequence]
    arguments: list[Spread]


class Period(BaseModel):
    """The calls that ended in one stretch of time."""

    at: datetime
    calls: int = 0
    failed: int = 0
    p50_seconds: float | None = None
    p95_seconds: float | None = None


class Stats(Session):
    async def stats(
        self, *, tool: str | None = None, tenant: str | None = None, since: datetime | None = None
    ) -> list[ToolStats]:
        """For each tool, its calls that have ended since then, or in the last day."""
        sql, whose = self._ledger.sql, (_start(since), as_bytes(tenant))
        which = *whose, tool and printable(tool)
        errors = _by_tool(await self._report(sql.tool_errors, *which, TOP))
        decisions = _by_tool(await self._report(sql.tool_decisions, *which))
        sequences = _by_tool(await self._report(sql.tool_sequences, *whose, TOP))
        samples = await self._report(sql.argument_samples, *which, SAMPLE_CALLS, MAX_SAMPLE_BYTES)
        redaction, sampled = await self._redaction(), _by_tool(samples)
        return [
            ToolStats(
                **row,
                success_rate=row["ok"] / row["calls"],
                p50_seconds=row["times"][0],
                p95_seconds=row["times"][1],
                errors=[Count(**each) for each in errors[row["tool"]]],
                decisions=[Count(**each) for each in decisions[row["tool"]]],
                sequences=[Sequence(**each) for each in sequences[row["tool"]]],
                arguments=_spreads(
                    shown_call(r, redaction).arguments for r in sampled[row["tool"]]
                ),
            )
            for row in await self._report(sql.tool_volumes, *which)
        ]

    async def activity(
        self, *, tenant: str | None = None, since: datetime | None = None
    ) -> list[Period]:
        """Throughput, failures and latency in 60 equal steps, from then or a day ago until now."""
        start = min(max(_start(since), FIRST), datetime.now(UTC)).astimezone(UTC)
        width = max((datetime.now(UTC) - start) / STEPS, timedelta(seconds=1))
        steps = [Period(at=start + width * number) for number in range(STEPS)]
        query = self._ledger.sql.activity
        for row in await self._report(query, start, as_bytes(tenant), width.total_seconds()):
            if row["step"] < STEPS:
                step = steps[row["step"]]
                step.calls, step.failed = row["calls"], row["failed"]
                step.p50_seconds, step.p95_seconds = row["times"]
        return steps


def _start(since: datetime | None) -> datetime:
    if since and since.tzinfo is None:
        raise ToolrailError("since needs a time zone.")
    return since or datetime.now(UTC) - timedelta(days=1)


def _by_tool(rows: list[Row]) -> defaultdict[str, list[Row]]:
    grouped = defaultdict[str, list[Row]](list)
    for row in rows:
        grouped[row["tool"]].append(row)
    return grouped


def _spreads(sample: Iterable[Any]) -> list[Spread]:
    values = defaultdict[str, list[Any]](list)
    for arguments in map(_opened, sample):
        for name, value in arguments.items():
            if value != MASK:
                values[printable(name)].append(value)
    return [_spread(name, values[name]) for name in sorted(values)]


def _opened(arguments: Any) -> dict[str, Any]:
    try:
        arguments = loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _spread(name: str, values: list[Any]) -> Spread:
    counts = Counter(dumps(value, ensure_ascii=False, sort_keys=True) for value in values)
    numbers = [v for v in values if _is_number(v) and abs(v) < 1e300]
    return Spread(
        name=name,
        given=len(values),
        distinct=len(counts),
        common=[Count(value=printable(clip(v)), count=n) for v, n in counts.most_common(TOP)],
        least=min(numbers, default=None),
        most=max(numbers, default=None),
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
