"""What a worker counts. No label's value comes from a call or from a tool's code."""

import functools
import time
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram

from ...infra.telemetry.traces import error_type
from ...tools import Toolset
from ..core.outcomes import Outcome, name_of
from ..core.transition import Transition
from ..run.attempt import Attempt

OTHER_TOOL = "(other)"  # any that this worker lacks. No tool can have this name.
_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Instruments:
    def __init__(self, registry: CollectorRegistry) -> None:
        counter = functools.partial(Counter, registry=registry)
        histogram = functools.partial(Histogram, registry=registry, buckets=_SECONDS)
        tool = ["toolset", "tool"]
        self.attempts = counter(
            "toolrail_attempts", "Attempts in which the tool ran.", [*tool, "outcome"]
        )
        self.results = counter(
            "toolrail_results", "Results that were stored.", [*tool, "status", "code"]
        )
        self.attempt_seconds = histogram(
            "toolrail_attempt_duration_seconds", "How long the tool and its checks ran.", tool
        )
        self.call_seconds = histogram(
            "toolrail_call_duration_seconds", "From a call's admission to its result.", tool
        )
        self.batch_seconds = histogram(
            "toolrail_ledger_turn_duration_seconds", "The commit of each batch.", ["toolset"]
        )


class Metrics:
    def __init__(self, instruments: Instruments, toolset: Toolset) -> None:
        self._toolset, self._tools = toolset.name, frozenset(toolset.tools)
        # Looking a series up costs more than counting.
        self._attempts = functools.cache(instruments.attempts.labels)
        self._results = functools.cache(instruments.results.labels)
        self._attempt_seconds = functools.cache(instruments.attempt_seconds.labels)
        self._call_seconds = functools.cache(instruments.call_seconds.labels)
        self._batch_seconds = instruments.batch_seconds.labels(toolset.name)
        for tool in self._tools:  # rate() can't see a series' first step
            self._results(toolset.name, tool, "ok", "")
            for outcome in ("ok", "error", "try_again", "failed", "interrupted"):
                self._attempts(toolset.name, tool, outcome)

    def attempted(self, attempt: Attempt, outcome: Outcome) -> None:
        if attempt.invoked:
            tool, seconds = attempt.call.tool, time.monotonic() - attempt.started_at
            self._attempts(self._toolset, tool, name_of(outcome)).inc()
            self._attempt_seconds(self._toolset, tool).observe(seconds)

    def committed(self, seconds: float) -> None:
        self._batch_seconds.observe(seconds)

    def stored(self, changes: Iterable[Transition]) -> None:
        now = time.monotonic()
        for change in changes:
            if change.status:
                call, error = change.call, change.error
                tool = call.tool if call.tool in self._tools else OTHER_TOOL
                code = error_type(error) if error else ""
                self._results(self._toolset, tool, change.status, code).inc()
                self._call_seconds(self._toolset, tool).observe(now - call.admitted_at)
