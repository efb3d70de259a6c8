"""Spans, and trace context between processes, with OpenTelemetry's API alone.

No span holds an argument, an output, a key or an exception's text.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ...contracts.messages import Error

MAX_HEADER_BYTES = 512  # what W3C asks that everyone pass on of a tracestate

_HEADERS = ("traceparent", "tracestate")
_W3C = TraceContextTextMapPropagator()  # the wire format's, whatever OTEL_PROPAGATORS says
_NO_SDK = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
_tracer = trace.get_tracer("toolrail")


def has_sdk() -> bool:
    return not isinstance(trace.get_tracer_provider(), _NO_SDK)


def start(
    name: str,
    attributes: Mapping[str, Any],
    kind: SpanKind = SpanKind.INTERNAL,
    parent: Context | None = None,
) -> Span:
    """With no SDK it stands for its parent, so that a trace passes through."""
    if not has_sdk():
        return trace.NonRecordingSpan(trace.get_current_span(parent).get_span_context())
    known = {key: value for key, value in attributes.items() if value is not None}
    return _tracer.start_span(name, parent, kind, known)


@contextlib.contextmanager
def current(span: Span) -> Iterator[Span]:
    """Make it the parent of what the block does, and end it with the block."""
    with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
        try:
            yield span
        except BaseException as error:
            fail(span, type(error).__name__)
            raise


def fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def error_type(error: Error) -> str:
    """A tool's own codes have no bound, and may hold anything."""
    return "tool_error" if error.source == "tool" else error.code


def messaging(operation: str, topic: str, call_id: str, tool: str) -> dict[str, Any]:
    return {
        "messaging.system": "kafka",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": topic,
        "messaging.message.id": call_id,
        "gen_ai.tool.name": tool,
    }


def headers_of(span: Span) -> dict[str, str]:
    headers: dict[str, str] = {}
    if span is not trace.INVALID_SPAN:
        _W3C.inject(headers, trace.set_span_in_context(span))
    return headers


def stored(headers: Iterable[tuple[str, bytes | None]]) -> str | None:
    """A record's trace context as the ledger keeps it, or None if it has no valid one."""
    found = {
        name: value.decode("ascii", "replace")
        for name, value in headers
        if name in _HEADERS and value and len(value) <= MAX_HEADER_BYTES
    }
    if not found:
        return None
    valid = headers_of(trace.get_current_span(_W3C.extract(found)))
    return " ".join(valid[name] for name in _HEADERS if name in valid) or None


def restored(text: str | None) -> Context:
    return _W3C.extract(dict(zip(_HEADERS, (text or "").split(" ", 1), strict=False)))
