"""The demo's request, and a scripted model that serves it."""

import json
from typing import Any

from ...producers import Conversation, Principal, ToolCall, Turn

ATTEMPT_SECONDS = 0.3  # added to every attempt, so that it is wide enough to see
UNREACHABLE_ORDER = "A-105"  # mail about it fails until the demo mends the service

CUSTOMER = Principal(id="u-7")
INSTRUCTIONS = "You are a shop's support agent. Use the tools to help customer u-7."
ADDRESS = "2 New Road, Exampleton"
PROMPT = (
    f"Send orders A-104 and A-105 to {ADDRESS}, refund $12.50 of A-104, "
    "and send me a message about each."
)


def _call(tool: str, **arguments: Any) -> ToolCall:
    return ToolCall(tool, json.dumps(arguments))


_TURNS = (
    (
        _call("get_order", order_id="A-104"),
        _call("get_order", order_id="A-104", history=True),
        _call("get_order", order_id="A-105"),
        _call("search_orders", customer_id="u-7", status="paid"),
    ),
    (_call("refund_order", order_id="A-104", cents="$12.50"),),
    (
        _call("refund_order", order_id="A-104", cents=1250),
        _call("change_address", order_id="A-104", address=ADDRESS),
        _call("notify_customer", order_id="A-104", message="Refunded $12.50, and readdressed."),
        _call("get_order", order_id="A-104", history=True),
        _call("change_address", order_id="A-105", address=ADDRESS),
        _call("notify_customer", order_id="A-105", message="Readdressed."),
    ),
)


class ScriptedModel:
    """Makes fixed calls, one of them wrong, and then reports what it was told of the last ones."""

    async def respond(self, conversation: Conversation) -> Turn:
        steps = conversation.steps
        if len(steps) < len(_TURNS):
            return Turn(calls=_TURNS[len(steps)])
        failed = [
            f"{call.tool} for {json.loads(call.arguments)['order_id']}"
            for call, answer in zip(steps[-1].turn.calls, steps[-1].answers, strict=True)
            if answer.is_error
        ]
        return Turn(text=f"All done, except {' and '.join(failed)}." if failed else "All done.")
