"""The spans of sending calls, whose context goes with them to the workers."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind

from ..contracts.messages import Call
from ..infra.kafka.connection import Connection, Record
from ..infra.telemetry import traces

_parents = ContextVar[Mapping[str, Span] | None]("parents", default=None)


@contextlib.contextmanager
def sent_under(parents: Mapping[str, Span]) -> Iterator[None]:
    """Give the calls of one batch a parent each, by id, in place of the current span."""
    token = _parents.set(parents)
    try:
        yield
    finally:
        _parents.reset(token)


async def send(kafka: Connection, calls: list[tuple[Call, Record]]) -> list[BaseException | None]:
    """As `Connection.send`, and with no wait before it, which would let a later call pass."""
    if not traces.has_sdk():
        headers = traces.headers_of(trace.get_current_span())
        return await kafka.send(r._replace(headers=headers) if headers else r for _, r in calls)
    spans = [_start(call, record) for call, record in calls]
    errors: list[BaseException | None] = []
    try:
        errors = await kafka.send(
            record._replace(headers=traces.headers_of(span))
            for (_, record), span in zip(calls, spans, strict=True)
        )
        return errors
    finally:
        for number, span in enumerate(spans):
            if not errors or errors[number]:
                traces.fail(span, type(errors[number]).__name__ if errors else "unconfirmed")
            span.end()


def _start(call: Call, record: Record) -> Span:
    attributes = traces.messaging("send", record.topic, call.id, call.tool)
    attributes["messaging.destination.partition.id"] = str(record.partition)
    parent = (_parents.get() or {}).get(call.id)
    context = trace.set_span_in_context(parent) if parent else None
    return traces.start(f"send {record.topic}", attributes, SpanKind.PRODUCER, context)
