"""An attempt's span, under the one that sent its call."""

import contextlib
from collections.abc import Iterator

from opentelemetry.trace import Span, SpanKind

from ...infra.kafka.names import Names
from ...infra.telemetry import traces
from ..core.call import OpenCall
from ..core.outcomes import Failed, Interrupted, Outcome, TryLater, name_of
from ..core.transition import Transition


@contextlib.contextmanager
def attempt_span(names: Names, toolset: str, call: OpenCall) -> Iterator[Span]:
    topic = names.calls(toolset)
    attributes = traces.messaging("process", topic, call.id, call.tool) | {
        "messaging.consumer.group.name": names.group(toolset),
        "messaging.destination.partition.id": str(call.partition),
        "toolrail.attempt": call.attempts,
        "toolrail.revision": call.revision,
        "toolrail.effect": call.effect,
    }
    parent = traces.restored(call.trace)
    span = traces.start(f"process {topic}", attributes, SpanKind.CONSUMER, parent)
    with traces.current(span):
        yield span


def describe(span: Span, outcome: Outcome, change: Transition) -> None:
    span.set_attribute("toolrail.outcome", name_of(outcome))
    if change.error:
        traces.fail(span, traces.error_type(change.error))
    elif isinstance(outcome, TryLater | Failed | Interrupted):
        traces.fail(span, name_of(outcome))
