"""A run's spans, by OpenTelemetry's conventions for generative AI."""

from contextlib import AbstractContextManager
from typing import Any

from opentelemetry.trace import Span, SpanKind

from ...contracts.messages import Call, Result
from ...infra.telemetry import traces
from ..providers.provider import Provider
from .model import Model, Turn
from .run import Run, wire_run_id


def run_span(model: Model, run_id: str) -> AbstractContextManager[Span]:
    attributes = _about("invoke_agent", model) | {"toolrail.run.id": wire_run_id(run_id)}
    return traces.current(traces.start("invoke_agent", attributes))


def describe_run(span: Span, run: Run) -> None:
    span.set_attribute("toolrail.run.status", run.status)
    if run.status not in ("done", "awaiting_approval"):
        traces.fail(span, run.status)


def chat_span(model: Model) -> AbstractContextManager[Span]:
    attributes = _about("chat", model)
    name = f"chat {attributes.get('gen_ai.request.model', '')}".strip()
    return traces.current(traces.start(name, attributes, SpanKind.CLIENT))


def describe_turn(span: Span, turn: Turn) -> None:
    if turn.output_tokens:  # or else the model has given only the sum
        span.set_attribute("gen_ai.usage.input_tokens", turn.tokens - turn.output_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", turn.output_tokens)
    if turn.cut_off:
        traces.fail(span, "cut_off")


def start_call(call: Call) -> Span:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.tool,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
    }
    return traces.start(f"execute_tool {call.tool}", attributes)


def end_call(span: Span, result: Result | None) -> None:
    """With no result the call may still run, which is no error."""
    span.set_attribute("toolrail.status", result.status if result else "pending")
    if result and result.error:
        traces.fail(span, traces.error_type(result.error))
    span.end()


def _about(operation: str, model: Model) -> dict[str, Any]:
    attributes = {"gen_ai.operation.name": operation}
    if isinstance(model, Provider):
        attributes["gen_ai.provider.name"] = model._api.package
        attributes["gen_ai.request.model"] = model._model
    return attributes
