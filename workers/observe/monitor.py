"""One port's metrics and health. The workers of a process that name the same port share it."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ...infra.telemetry.endpoint import Endpoint
from .health import Health
from .metrics import Instruments

REASONS = ("starting", "draining", "failed", "consumer", "ledger", "loop")

_monitors: dict[tuple[str, int], "Monitor"] = {}
_lock = threading.Lock()  # each worker may have a loop and a thread of its own


@contextlib.contextmanager
def monitored(host: str, port: int, health: Health) -> Iterator[Instruments]:
    with _lock:
        monitor = _monitors[host, port] = _monitors.get((host, port)) or Monitor(host, port)
        monitor.workers += (health,)
    try:
        yield monitor.instruments
    finally:
        with _lock:
            monitor.workers = tuple(each for each in monitor.workers if each is not health)
            if not monitor.workers:
                _monitors.pop((host, port)).endpoint.close()


class Monitor(Collector):
    def __init__(self, host: str, port: int) -> None:
        self.workers: tuple[Health, ...] = ()
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self.instruments = Instruments(registry)
        self.endpoint = Endpoint(
            host, port, registry, {"/healthz": self._fatal, "/readyz": self._unready}
        )

    def _fatal(self) -> list[str]:
        return [f"{each.toolset}: {why}" for each in self.workers for why in each.fatal()]

    def _unready(self) -> list[str]:
        workers = self.workers
        found = [f"{each.toolset}: {why}" for each in workers for why in each.unready()]
        return found if workers else ["no worker"]

    def collect(self) -> Iterator[Metric]:
        running, owned, unready = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
        for each in self.workers:
            running[each.toolset] += each.parts.running if each.parts else 0
            owned[each.toolset] += each.parts.owned if each.parts else 0
            reasons = each.unready()
            unready.update({(each.toolset, why): int(why in reasons) for why in REASONS})
        for name, meaning, counts in (
            ("toolrail_running_attempts", "Attempts that run in this process.", running),
            ("toolrail_owned_partitions", "Partitions that this process owns.", owned),
        ):
            gauge = GaugeMetricFamily(name, meaning, labels=["toolset"])
            for toolset, count in counts.items():
                gauge.add_metric([toolset], count)
            yield gauge
        gauge = GaugeMetricFamily(
            "toolrail_unready_workers", "Why /readyz fails.", labels=["toolset", "reason"]
        )
        for labels, count in unready.items():
            gauge.add_metric(labels, count)
        yield gauge
