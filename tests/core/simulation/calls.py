"""The tools, and the calls that are sent to them."""

import json
from dataclasses import dataclass
from functools import cached_property

from toolrail.contracts.keys import partition_for
from toolrail.contracts.records import identify
from toolrail.workers.core.call import OpenCall, Payload, lane_of
from toolrail.workers.core.outcomes import Completed, Outcome, expired, refused
from toolrail.workers.core.protocol import Arrival
from toolrail.workers.core.rules import BreakerRule, LimitRule, RetryRule, ToolRules

from ..model.tables import OFFSET, TIMEOUT_SECONDS

TOOLSET = "kit"
NEVER_SENT = identify(TOOLSET, None, "never")
CIRCLE = "hen", "egg"  # the ids of two calls that are to follow each other
RATE = LimitRule("rate", interval_seconds=0.05, burst=3)
SEATS = LimitRule("seats", concurrency=2)
EACH = LimitRule("each", per="tenant", interval_seconds=0.01, concurrency=1)


def tool(name, effect, **options):
    usual = {"retry": RetryRule(3, 0.1, 1), "timeout": TIMEOUT_SECONDS}
    return ToolRules(name=name, effect=effect, **usual | options)


TOOLS = [
    tool("look", "read"),
    tool("recall", "read", cache_seconds=30, limits=(RATE,)),
    tool("search", "read", limits=(SEATS,)),
    tool("push", "idempotent"),
    tool("mail", "idempotent", limits=(RATE, BreakerRule("mail", 2, 0.3))),
    tool("sync", "idempotent", holds_key=True, limits=(EACH,)),
    tool("pay", "at_most_once"),
    tool("ship", "at_most_once", holds_key=True),
    tool("print", "at_most_once", limits=(SEATS, RATE)),
    tool("refund", "at_most_once"),  # needs approval
    tool("charge", "at_most_once", reconciles=True),
    tool("wire", "idempotent", reconciles=True, holds_key=True, limits=(RATE,)),
    tool("book", "transactional"),
    tool("post", "transactional", holds_key=True, limits=(SEATS,)),
    tool("novel", "idempotent"),  # some workers lack it
]
CHECKOUT = tool("checkout", "workflow", limits=(RATE,))


@dataclass(eq=False)
class Sent:
    """A call, and how its tool will treat it. attempt.py says what each `temper` does."""

    id: str
    rules: ToolRules
    key: str | None = None
    temper: str = "fine"
    outcome: Outcome | None = None  # of every attempt, whatever its temper
    seconds: float = 0.01  # of one attempt
    tenant: str | None = None
    deadline: float | None = None
    padding: int = 0
    partition: int | None = None  # if it is not sent to its key's
    model_turn: str | None = None
    repeats: "Sent | None" = None
    further_keys: tuple = ()
    after: tuple = ()  # hashes
    not_before: float | None = None
    priority: int = 0
    reports: bool = False  # its tool stores a checkpoint, and so hears of a cancel
    steps: tuple = ()  # of a workflow, each with its undo
    parent: "Sent | None" = None

    @cached_property
    def call_hash(self):
        return identify(TOOLSET, self.tenant, self.id)

    @cached_property
    def record(self):
        arguments = {"key": self.key, "padding": " " * self.padding}
        fields = {"v": 1, "id": self.id, "tool": self.tool, "arguments": arguments}
        return json.dumps(fields, separators=(",", ":")).encode()

    @cached_property
    def fingerprint(self):
        is_read = self.effect == "read"
        return lane_of(f"{self.tool} {self.keys}" if is_read else (self.repeats or self).id, b"")

    @property
    def keys(self):
        return () if self.key is None else (self.key, *self.further_keys)

    @property
    def hold(self):
        return self.parent.call_hash if self.parent and self.parent.keys else None

    @property
    def effect(self):
        return self.rules.effect

    @property
    def tool(self):
        return self.rules.name

    @property
    def limits(self):
        """Each with its scope."""
        rules = [rule for rule in self.rules.limits if isinstance(rule, LimitRule)]
        return [(rule, rule.per and self.tenant) for rule in rules]

    def home(self, partitions):
        """The partition that it is sent to."""
        if self.partition is not None:
            return self.partition
        return partition_for(self.key or self.id, partitions)

    def arrival(self, partition, now):
        """What the parser makes of its record."""
        call = OpenCall(
            call_hash=self.call_hash,
            id=self.id,
            partition=partition,
            tool=self.tool,
            tenant=self.tenant,
            effect=self.effect,
            key=self.key,
            further_keys=self.further_keys,
            parent=self.parent and self.parent.call_hash,
            hold=self.hold,
            lane=lane_of(self.key, self.call_hash, self.hold),
            fingerprint=self.fingerprint,
            size=len(self.record),
            priority=self.priority,
            admitted_at=now,
            payload=Payload(self.record),
        )
        deadline = self.deadline and round(self.deadline + OFFSET, 6)
        arrival = Arrival(call, None, deadline, False, self.model_turn, sent_at=now + OFFSET)
        arrival.after = list(self.after)
        if self.not_before and self.not_before > now:
            arrival.not_before = round(self.not_before + OFFSET, 6)
        if self.temper == "invalid":
            arrival.refusal = refused("invalid_arguments", "Mend them.")
        elif self.deadline and self.deadline < max(now, self.not_before or 0):
            arrival.refusal = expired()
        return arrival

    def read_again(self, stored, now):
        arrival = self.arrival(stored.partition, now)
        stored.lane, stored.fingerprint = arrival.call.lane, arrival.call.fingerprint
        arrival.call = stored
        return arrival


@dataclass(eq=False)
class Word:
    """The completion of a call, the wake of a workflow, or else a cancel."""

    about: Sent
    completion: Completed | None = None
    wakes: bool = False

    def home(self, partitions):
        return self.about.home(partitions)

    def arrival(self, partition, now):
        call = self.about.arrival(partition, now).call
        cancels = not (self.completion or self.wakes)
        return Arrival(call, cancels=cancels, completion=self.completion, wakes=self.wakes)
