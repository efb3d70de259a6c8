"""How the tools are used: from the calls of a quiet span, and from the tallies of a busy one."""

import itertools
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel

from ...contracts.arguments.problems import clip
from ...contracts.jsontext import dumps, loads, printable
from ...contracts.sensitive.redaction import MASK
from ...infra.errors import ToolrailError
from ...infra.ledger import Row
from ...infra.ledger.times import FIRST
from ...workers.for_ops import NOTE_SECONDS
from .session import Session, as_bytes
from .views import shown_call

TOP = 5  # errors, sequences and values
EXACT_CALLS = 10_000  # a span with more is busy; so many of its newest are searched for samples
SEARCHED_CALLS = 100_000  # for the samples of one tool or tenant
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
    failed: int
    """With those that were replayed or resolved since, and without those that were `stopped`."""
    stopped: int
    """Denied or cancelled."""
    p50_seconds: float
    """From admission to the result."""
    p95_seconds: float
    errors: list[Count]
    stepped_in: int
    """The calls about which a person has decided something."""
    decisions: list[Count]
    sequences: list[Sequence]
    arguments: list[Spread]
    never_uses_db: bool
    """It is transactional, and none of its successes has run a statement on `ctx.db`."""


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
        return await self._stats(tool, tenant, since, sample=True)

    async def _stats(
        self, tool: str | None, tenant: str | None, since: datetime | None, *, sample: bool
    ) -> list[ToolStats]:
        """Sequences and arguments need a `sample`."""
        sql, whose = self._ledger.sql, (_start(since), as_bytes(tenant))
        rows = await self._ended(sql.tool_outcomes, *whose, tool and printable(tool))
        outcomes = _grouped(rows, "tool")
        searched = EXACT_CALLS if tool is None and tenant is None else SEARCHED_CALLS
        newest = *whose, searched if sample else 0
        sequences = _grouped(await self._read(sql.tool_sequences, *newest, TOP), "tool")
        wanted = list(outcomes), SAMPLE_CALLS, MAX_SAMPLE_BYTES
        samples = _grouped(await self._read(sql.argument_samples, *newest, *wanted), "tool")
        redaction, since = await self._redaction(), max(whose[0], FIRST + timedelta(days=1))
        misdeclared = {name for (name,) in await self._fetch(sql.never_use_db, since, NOTE_SECONDS)}
        found = [
            ToolStats(
                tool=name,
                **_figures(rows),
                sequences=[Sequence(**each) for each in sequences[name]],
                arguments=_spreads(shown_call(r, redaction).arguments for r in samples[name]),
                never_uses_db=name in misdeclared,
            )
            for name, rows in outcomes.items()
        ]
        return sorted(found, key=lambda each: (-each.calls, each.tool))

    async def activity(
        self, *, tenant: str | None = None, since: datetime | None = None
    ) -> list[Period]:
        """Throughput, failures and latency in 60 equal steps, from then or a day ago until now."""
        start = min(max(_start(since), FIRST), datetime.now(UTC)).astimezone(UTC)
        width = max((datetime.now(UTC) - start) / STEPS, timedelta(seconds=1))
        query = self._ledger.sql.activity
        found = await self._ended(query, start, as_bytes(tenant), width.total_seconds())
        steps = [Period(at=start + width * number) for number in range(STEPS)]
        for number, rows in _grouped(found, "step").items():
            if number < STEPS:
                step = steps[number]
                step.calls, step.failed = _calls(rows), sum(row["failed"] for row in rows)
                step.p50_seconds, step.p95_seconds = _percentiles(rows)
        return steps

    async def _ended(
        self, query: str, start: datetime, tenant: bytes | None, last: object
    ) -> list[Row]:
        ((is_busy,),) = await self._read(self._ledger.sql.is_busy_since, start, EXACT_CALLS)
        return await self._read(query, start, tenant, is_busy, last)

    async def _read(self, query: str, *values: Any) -> list[Row]:
        return await self._report(query, *values, scans=False)


def _figures(rows: list[Row]) -> dict[str, Any]:
    errors, decisions = Counter[str](), Counter[str]()
    for row in rows:
        if row["code"] is not None:
            errors[row["code"]] += row["calls"]
        for kind in row["decisions"]:
            decisions[kind] += row["calls"]
    calls, (p50, p95) = _calls(rows), _percentiles(rows)
    return {
        "toolset": min(row["toolset"] for row in rows),
        "calls": calls,
        "ok": calls - errors.total(),
        "success_rate": (calls - errors.total()) / calls,
        "failed": _calls(row for row in rows if row["has_failed"]),
        "stopped": _calls(row for row in rows if row["code"] and not row["has_failed"]),
        "p50_seconds": p50,
        "p95_seconds": p95,
        "errors": _ranked(errors)[:TOP],
        "stepped_in": _calls(row for row in rows if row["decisions"]),
        "decisions": _ranked(decisions),
    }


def _calls(rows: Iterable[Row]) -> int:
    return sum(row["calls"] for row in rows)


def _percentiles(rows: list[Row]) -> tuple[float, float]:
    """The least times within which 50% and 95% of the calls ended."""
    rows = sorted(rows, key=lambda row: row["seconds"])
    within = list(itertools.accumulate(row["calls"] for row in rows))
    p50, p95 = (rows[bisect_left(within, within[-1] * percent / 100)] for percent in (50, 95))
    return p50["seconds"], p95["seconds"]


def _ranked(counts: Counter[str]) -> list[Count]:
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return [Count(value=value, count=count) for value, count in ranked]


def _start(since: datetime | None) -> datetime:
    if since and since.tzinfo is None:
        raise ToolrailError("since needs a time zone.")
    return since or datetime.now(UTC) - timedelta(days=1)


def _grouped(rows: list[Row], column: str) -> defaultdict[Any, list[Row]]:
    grouped = defaultdict[Any, list[Row]](list)
    for row in rows:
        grouped[row[column]].append(row)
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
