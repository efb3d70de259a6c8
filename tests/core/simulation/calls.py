"""The tools, and the calls that are sent to them."""

import json
from dataclasses import dataclass
from functools import cached_property

from toolrail.contracts.keys import partition_for
from toolrail.contracts.records import identify
from toolrail.workers.core.call import OpenCall, Payload, lane_of
from toolrail.workers.core.outcomes import expired, refused
from toolrail.workers.core.protocol import Arrival
from toolrail.workers.core.rules import BreakerRule, LimitRule, RetryRule, ToolRules

from ..model.tables import OFFSET

TOOLSET = "kit"
RATE = LimitRule("rate", interval_seconds=0.05, burst=3)
SEATS = LimitRule("seats", concurrency=2)
EACH = LimitRule("each", per="tenant", interval_seconds=0.01, concurrency=1)


def _tool(name, effect, **options):
    return (name, 1), ToolRules(name=name, effect=effect, retry=RetryRule(3, 0.1, 1), **options)


TOOLS = dict(
    [
        _tool("look", "read"),
        _tool("recall", "read", cache_seconds=30, limits=(RATE,)),
        _tool("search", "read", limits=(SEATS,)),
        _tool("push", "idempotent"),
        _tool("mail", "idempotent", limits=(RATE, BreakerRule("mail", 2, 0.3))),
        _tool("sync", "idempotent", holds_key=True, limits=(EACH,)),
        _tool("pay", "at_most_once"),
        _tool("ship", "at_most_once", holds_key=True),
        _tool("print", "at_most_once", limits=(SEATS, RATE)),
        _tool("refund", "at_most_once"),  # needs approval
        _tool("book", "transactional"),
        _tool("post", "transactional", holds_key=True, limits=(SEATS,)),
        _tool("novel", "idempotent"),  # some workers lack it
    ]
)
OLDER_TOOLS = {name: rules for name, rules in TOOLS.items() if rules.name != "novel"}


@dataclass(eq=False)
class Sent:
    """A call, and how its tool will treat it. attempt.py says what each `temper` does."""

    id: str
    tool: str
    key: str | None
    temper: str = "fine"
    seconds: float = 0.01  # of one attempt
    tenant: str | None = None
    deadline: float | None = None
    padding: int = 0
    partition: int | None = None  # if it is not sent to its key's
    model_turn: str | None = None
    repeats: "Sent | None" = None

    @cached_property
    def call_hash(self):
        return identify(TOOLSET, self.tenant, self.id)

    @cached_property
    def record(self):
        arguments = {"key": self.key, "padding": " " * self.padding}
        fields = {"v": 1, "id": self.id, "tool": self.tool, "arguments": arguments}
        return json.dumps(fields, separators=(",", ":")).encode()

    @property
    def effect(self):
        return TOOLS[self.tool, 1].effect

    def home(self, partitions):
        return partition_for(self.key or self.id, partitions)

    def arrival(self, partition, now):
        """What the parser makes of its record."""
        asked = self.tool if self.effect == "read" else (self.repeats or self).id
        call = OpenCall(
            call_hash=self.call_hash,
            id=self.id,
            partition=partition,
            tool=self.tool,
            tenant=self.tenant,
            effect=self.effect,
            key=self.key,
            lane=lane_of(self.key, self.call_hash),
            fingerprint=lane_of(asked, b""),
            size=len(self.record),
            admitted_at=now,
            payload=Payload(self.record),
        )
        deadline = self.deadline and round(self.deadline + OFFSET, 6)
        arrival = Arrival(call, None, deadline, False, self.model_turn, sent_at=now + OFFSET)
        if self.temper == "invalid":
            arrival.refusal = refused("invalid_arguments", "Mend them.")
        elif self.deadline and self.deadline < now:
            arrival.refusal = expired()
        return arrival

    def read_again(self, stored, now):
        arrival = self.arrival(stored.partition, now)
        stored.lane, stored.fingerprint = arrival.call.lane, arrival.call.fingerprint
        arrival.call = stored
        return arrival
