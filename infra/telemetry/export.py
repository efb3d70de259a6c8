"""OpenTelemetry's SDK, for commands. A program that uses the library sets up its own."""

import atexit
import logging
import os
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = logging.getLogger("toolrail")

FLUSH_SECONDS = 2  # a collector that is down must not hold up an exit
PROTOCOL = "http/protobuf"

_providers: list["TracerProvider"] = []


def export_traces() -> None:
    """Send spans by OTLP, if the standard variables ask for that."""
    exporter = os.environ.get("OTEL_TRACES_EXPORTER") or (_otlp("ENDPOINT") and "otlp") or "none"
    if exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return
    from opentelemetry import trace

    from .traces import has_sdk

    if has_sdk():  # as under opentelemetry-instrument
        return
    if exporter != "otlp" or (_otlp("PROTOCOL") or PROTOCOL) != PROTOCOL:
        log.warning("no traces are exported: toolrail has only otlp, over %s", PROTOCOL)
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        log.warning("no traces are exported: install toolrail[otel]")
        return
    resource = Resource.create({"service.name": "toolrail"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    _providers.append(provider)
    atexit.register(flush_traces)


def flush_traces() -> None:
    """Call before an exit that skips `atexit`."""
    for provider in _providers:
        # In a thread, since the SDK's own time-out doesn't cover the exporter's retries.
        flushing = threading.Thread(target=provider.force_flush, daemon=True)
        try:
            flushing.start()
        except RuntimeError:  # Python 3.12 starts no thread at exit
            provider.force_flush()
        else:
            flushing.join(FLUSH_SECONDS)


def _otlp(setting: str) -> str | None:
    names = f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"
    return next(filter(None, map(os.environ.get, names)), None)
