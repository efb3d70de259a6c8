"""An attempt's span, under the one that sent its call."""

import contextlib
from collections.abc import Iterator

from opentelemetry.trace import Span, SpanKind

from ..infra.kafka.names import Names
from ..infra.telemetry import traces
from .endings import Ending
from .entry import Entry
from .outcomes import Busy, Failed, Interrupted, Outcome, name_of

_UNTRACED = contextlib.nullcontext()


def attempt_span(
    names: Names, toolset: str, entry: Entry
) -> contextlib.AbstractContextManager[Span | None]:
    return _span(names, toolset, entry) if entry.trace or traces.has_sdk() else _UNTRACED


@contextlib.contextmanager
def _span(names: Names, toolset: str, entry: Entry) -> Iterator[Span]:
    topic = names.calls(toolset)
    attributes = traces.messaging("process", topic, entry.sent().id, entry.tool) | {
        "messaging.consumer.group.name": names.group(toolset),
        "messaging.destination.partition.id": str(entry.partition),
        "toolrail.attempt": entry.attempts,
        "toolrail.revision": entry.revision,
        "toolrail.effect": entry.effect,
    }
    parent = traces.restored(entry.trace)
    span = traces.start(f"process {topic}", attributes, SpanKind.CONSUMER, parent)
    with traces.current(span):
        yield span


def describe(span: Span, outcome: Outcome, ending: Ending) -> None:
    span.set_attribute("toolrail.outcome", name_of(outcome))
    if ending.error:
        traces.fail(span, traces.error_type(ending.error))
    elif isinstance(outcome, Busy | Failed | Interrupted):
        traces.fail(span, name_of(outcome))
