"""The spans of sending calls, whose context goes with them to the workers."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from functools import partial

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind

from ..contracts.messages import Call
from ..infra.kafka.connection import Connection
from ..infra.kafka.sending import Errors, Failed, Record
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


def send(kafka: Connection, calls: list[tuple[Call, Record]]) -> asyncio.Future[Errors]:
    """As `Connection.send`, with each record under a span of its own."""
    if not traces.has_sdk():
        headers = traces.headers_of(trace.get_current_span())
        return kafka.send([r._replace(headers=headers) if headers else r for _, r in calls])
    spans = [_start(call, record) for call, record in calls]
    sent = kafka.send(
        record._replace(headers=traces.headers_of(span))
        for (_, record), span in zip(calls, spans, strict=True)
    )
    sent.add_done_callback(lambda _: _end(spans, None if sent.cancelled() else sent.result()))
    return sent


def post(kafka: Connection, call: Call, record: Record, failed: Failed) -> None:
    """As `Connection.post`, under a span."""
    if traces.has_sdk():
        send(kafka, [(call, record)]).add_done_callback(partial(_tell, failed))
    elif headers := traces.headers_of(trace.get_current_span()):
        kafka.post(record._replace(headers=headers), failed)
    else:
        kafka.post(record, failed)


def _tell(failed: Failed, sent: asyncio.Future[Errors]) -> None:
    if error := sent.result()[0]:
        failed(error)


def _end(spans: list[Span], errors: Errors | None) -> None:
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
