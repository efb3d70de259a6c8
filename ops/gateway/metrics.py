"""The fleet's figures for Prometheus. One that is not known is left out."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ..admin import Admin
from ..admin.backlog import FleetBacklog

_GAUGES = {
    "calls": ("toolrail_backlog_calls", "Calls that run, or that a worker could move now."),
    "oldest_wait_seconds": (
        "toolrail_oldest_wait_seconds",
        "The longest wait of a call that a worker could move now.",
    ),
    "unread": ("toolrail_unread_records", "Records in Kafka that no worker has admitted."),
    "workers": ("toolrail_live_workers", "Workers whose lease holds."),
    "open_breakers": ("toolrail_open_breakers", "Tools whose breaker is open."),
    "pauses": ("toolrail_pauses", "Pauses of the toolset or of its tools."),
}


async def fleet_metrics(admin: Admin, *others: Collector) -> Collector:
    """An outage shows in toolrail_dependency_up, and is not raised."""
    registry = CollectorRegistry()
    for each in (_Figures(await admin.backlog()), *others):
        registry.register(each)
    return registry


@dataclass(eq=False)
class Scraper(Collector):
    """For a thread, which asks the gateway's event loop at each scrape."""

    metrics: Callable[[], Coroutine[None, None, Collector]]
    loop: asyncio.AbstractEventLoop

    def collect(self) -> Iterable[Metric]:
        return asyncio.run_coroutine_threadsafe(self.metrics(), self.loop).result().collect()


@dataclass(eq=False)
class _Figures(Collector):
    backlog: FleetBacklog

    def collect(self) -> Iterator[Metric]:
        toolsets = self.backlog.toolsets
        up = GaugeMetricFamily(
            "toolrail_dependency_up", "Whether it answered this scrape.", labels=["dependency"]
        )
        up.add_metric(["kafka"], not self.backlog.kafka_error)
        up.add_metric(["ledger"], not self.backlog.ledger_error)
        yield up
        for field, (name, meaning) in _GAUGES.items():
            gauge = GaugeMetricFamily(name, meaning, labels=["toolset"])
            for each in toolsets:
                if (value := getattr(each, field)) is not None:
                    gauge.add_metric([each.name], value)
            yield gauge
        calls = GaugeMetricFamily(
            "toolrail_open_calls", "Calls that are not done.", labels=["toolset", "state"]
        )
        lost = CounterMetricFamily(
            "toolrail_lost_records", "Records that Kafka deleted unread.", labels=["toolset"]
        )
        for each in toolsets:
            lost.add_metric([each.name], each.lost_records)
            for state, count in each.open_calls.items():
                calls.add_metric([each.name, state], count)
        yield from (calls, lost)
