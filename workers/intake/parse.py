"""From a record's bytes to a call with its key, or to the reason why it can't run."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...contracts.actions import fingerprint, plain
from ...contracts.arguments.problems import InvalidArguments
from ...contracts.jsontext import printable
from ...contracts.keys import Keys
from ...contracts.messages import RANKS, Call, Completion, Error
from ...contracts.names import tool_name
from ...contracts.records import Malformed, earlier_calls, identify, read_call
from ...contracts.results import encode_completed
from ...contracts.stored import StoredSpec
from ...contracts.templates import MissingPrincipal
from ...contracts.tokens import Token
from ...tools import Toolset
from ...tools.tool import Tool
from ..core.call import UNREADABLE, OpenCall, Payload, lane_of
from ..core.outcomes import Completed, Dead, Misplaced, Outcome, Refused, expired, refused
from ..core.protocol import Arrival
from .seals import Seals
from .specs import read_by_specs, refusal_for
from .steps import refusal_of_step
from .time_limit import VALIDATION_SECONDS, TimeLimit, TooSlow

log = logging.getLogger("toolrail")

BREATH_SECONDS = 0.02  # of parsing, after which the event loop gets its turn

_NO_CALL = bytes(16)  # the hash that a forged token gives
_TOO_SLOW = Dead(
    Error(
        code="invalid_arguments",
        message=f"Its arguments were not validated within {VALIDATION_SECONDS} s. Nothing was run. "
        "Do not send the same again.",
    )
)


class Unread(NamedTuple):
    record: bytes
    partition: int
    stand_in_id: str = ""  # for a record with no id that can be read
    version: int = 0  # if it was pinned before


class Parser:
    def __init__(
        self,
        toolset: Toolset,
        lowest: Mapping[str, int],
        specs: Callable[[], Awaitable[list[StoredSpec]]],
        verified: Callable[[str], Token | None] = lambda text: None,
        seals: Seals | None = None,
    ) -> None:
        """`lowest` has the version for a call that names none. `specs` are other workers' too."""
        self._verified = verified
        self._seals = seals
        self._toolset = toolset
        self._lowest = lowest
        self._specs = specs

    async def read(self, records: Sequence[Unread]) -> list[Arrival]:
        """No record can make it raise, but an outage or a missing key can."""
        # Step by step and not record by record, which the processor's caches make a fifth faster.
        arrivals, breathe_at = [], time.monotonic() + BREATH_SECONDS
        for unread in records:
            arrivals.append(self._read(unread, now := time.monotonic()))
            if now > breathe_at:
                await asyncio.sleep(0)
                breathe_at = time.monotonic() + BREATH_SECONDS
        if self._seals:
            await self._seals.open(arrivals)
        left = arrivals[::-1]
        while left:
            with TimeLimit() as limit:
                while left and time.monotonic() < breathe_at:
                    self._validate(left.pop(), limit)
            if left:
                await asyncio.sleep(0)
                breathe_at = time.monotonic() + BREATH_SECONDS
        versions = self._toolset.versions
        if foreign := [
            each
            for each in arrivals
            if (each.call.tool, each.call.version) not in versions and _is_unread(each)
        ]:
            read_by_specs(foreign, await self._specs(), self._toolset.tools)
        for arrival in arrivals:
            call = arrival.call
            call.lane = lane_of(call.key, call.call_hash, call.hold)
            if call.parent and _is_unread(arrival):
                arrival.refusal = refusal_of_step(call, self._toolset.name)
            arrival.by_fingerprint |= call.writes and call.key is None
        if self._seals:
            await self._seals.close(arrivals)
        return arrivals

    async def read_again(self, calls: Sequence[OpenCall]) -> list[Arrival]:
        """Incoming calls, which keep what has happened to them so far."""
        unread = []
        for call in calls:
            assert call.payload
            record = call.payload.record
            record = await self._seals.as_sent(record) if self._seals else record
            unread.append(Unread(record, call.partition, call.id, call.version))
        arrivals = await self.read(unread)
        for stored, arrival in zip(calls, arrivals, strict=True):
            for name in ("tool", "version", "effect", "keys", "fingerprint", "payload"):
                setattr(stored, name, getattr(arrival.call, name))
            stored.lane = lane_of(stored.key, stored.call_hash, stored.hold)  # which may have ended
            arrival.call = stored
            if stored.is_under_way and arrival.refusal == expired():
                arrival.refusal = None
        return arrivals

    def arguments(self, call: OpenCall, tool: Tool) -> dict[str, Any] | Outcome:
        """For an attempt, which may change them. Any later one gets them anew."""
        assert call.payload
        arguments, call.payload.arguments = call.payload.arguments, None
        if arguments is not None:
            return arguments
        seals = self._seals if call.sent().sealed else None
        if seals and (unopened := seals.open_stored(call)):
            return unopened
        with TimeLimit() as limit:
            bound = self._bind(call, tool, limit)
        if isinstance(bound, Refused | Dead):
            return bound
        if seals and call.fingerprint:
            call.fingerprint = seals.keys.keyed(call.fingerprint)
        return (
            bound[0] if bound[1] == call.keys and tool.spec.effect == call.effect else Misplaced()
        )

    def validated(self, call: OpenCall) -> object:
        """Its arguments as plain data after its validators, or None."""
        if self._seals:
            self._seals.open_stored(call)
        if tool := self._toolset.versions.get((call.tool, call.version)):
            sent = call.plain()
            with contextlib.suppress(ValueError, TooSlow), TimeLimit() as limit:
                return plain(limit.run(tool.bind, sent.arguments, sent.principal)[0])
        return None

    def _read(self, unread: Unread, now: float) -> Arrival:
        try:
            sent = read_call(unread.record)
        except Malformed as error:
            sent = error.call or Call.model_construct(id=unread.stand_in_id, tool=UNREADABLE)
            advice = " Nothing was run. Mend it, and send it under a new id."
            malformed = Dead(Error(code="malformed", message=f"{error}{advice}"))
            return Arrival(self._call(sent, unread, now), malformed)
        call = self._call(sent, unread, now)
        if sent.complete:
            token = self._verified(sent.complete.token)
            call.call_hash = token.call_hash if token else _NO_CALL
            return Arrival(call, completion=_completed(sent.complete))
        if sent.wakes:
            call.call_hash = bytes.fromhex(sent.wakes)
            return Arrival(call, wakes=True)
        if parent := sent.step_of:
            call.parent = identify(parent.toolset, call.tenant, parent.id)
            if hold := parent.hold:
                call.hold = identify(hold.toolset, call.tenant, hold.id)
        call.version = unread.version or sent.tool_version or self._lowest.get(call.tool, 0)
        deadline = sent.deadline.timestamp() if sent.deadline else None
        arrival = Arrival(call, None, deadline, False, sent.model_turn, sent.receipt)
        arrival.cancels, call.priority = sent.cancel, RANKS[sent.priority]
        if sent.not_before and sent.not_before.timestamp() > time.time():
            arrival.not_before = sent.not_before.timestamp()
        if sent.after:
            arrival.after = [identify(self._toolset.name, *each) for each in earlier_calls(sent)]
        return arrival

    def _validate(self, arrival: Arrival, limit: TimeLimit) -> None:
        call = arrival.call
        if not _is_unread(arrival):
            return
        if self._toolset.require_principal and not call.principal:
            arrival.refusal = refused("forbidden", "This tool needs a principal with an id.")
        elif tool := self._toolset.versions.get((call.tool, call.version)):
            call.effect = tool.spec.effect
            arrival.by_fingerprint = bool(tool.dedupe or tool.commutes)
            if isinstance(bound := self._bind(call, tool, limit), tuple):
                assert call.payload
                call.payload.arguments, call.keys = bound
                deadline = arrival.deadline
                if deadline is not None and deadline < (arrival.not_before or time.time()):
                    arrival.refusal = expired()
            else:
                arrival.refusal = bound

    def _bind(
        self, call: OpenCall, tool: Tool, limit: TimeLimit
    ) -> tuple[dict[str, Any], Keys] | Refused | Dead:
        sent = call.plain()
        try:
            bound = limit.run(tool.bind, sent.arguments, sent.principal)
            if call.writes or tool.is_guarded:
                call.fingerprint = limit.run(_fingerprint, call, tool, bound[0])
        except (InvalidArguments, MissingPrincipal) as error:
            return refusal_for(error)
        except TooSlow:
            log.error("%s, call %r: its validators took too long", call.tool, call.id)
            return _TOO_SLOW
        return bound

    def _call(self, sent: Call, unread: Unread, now: float) -> OpenCall:
        tools: Mapping[str, Tool] = self._toolset.tools
        tool = tools.get(sent.tool) or tools.get(tool_name(sent.tool))
        principal = sent.principal
        tenant = (principal.tenant or None) if principal else None
        return OpenCall(
            call_hash=identify(self._toolset.name, tenant, sent.id),
            id=sent.id,
            partition=unread.partition,
            tool=tool.spec.name if tool else printable(tool_name(sent.tool)),
            tenant=tenant,
            principal=principal.id if principal else None,
            effect=tool.spec.effect if tool else None,
            size=len(unread.record),
            admitted_at=now,
            payload=Payload(unread.record, sent),
        )


def _is_unread(arrival: Arrival) -> bool:
    """Whether it has arguments that are yet to be read."""
    return not (arrival.refusal or arrival.cancels or arrival.completion or arrival.wakes)


def _completed(completion: Completion) -> Completed:
    if failure := completion.error:
        return Completed(None, Error(**vars(failure), source="tool"))
    return Completed(encode_completed(completion.output))


def _fingerprint(call: OpenCall, tool: Tool, arguments: dict[str, Any]) -> int:
    raw = call.plain().arguments
    try:
        return fingerprint(call.tool, call.tenant, call.principal, tool.asked(raw, arguments))
    except Exception:  # a validator has made something that has no plain form
        return fingerprint(call.tool, call.tenant, call.principal, raw)
