"""What other workers, operators and the clock have done, and what follows from it."""

import math
from collections.abc import Collection, Mapping

from ...contracts.bounds import AFTER_SECONDS
from ...contracts.messages import AFTER_MISSING, REPEATED, Error
from .call import OpenCall
from .lifecycle import next_state
from .outcomes import (
    Crashed,
    Dead,
    Outcome,
    Overdue,
    Refused,
    Resumed,
    cancelled,
    expired,
    undecided,
)
from .protocol import Findings, Partition, Poll, Sighting
from .ready import Ready
from .rules import Bounds, ToolRules, Tools
from .transition import Transition
from .window import Window

QUIET_SECONDS = 0.25  # between polls
BUSY_SECONDS = 0.03  # while another worker hands calls over, or runs one that a lane waits for
BUSY_FOR_SECONDS = 2
EAGER_SECONDS = 0.002  # just after a call has come to wait for one that another worker has
NEWS_SECONDS = 2  # for this worker to hear of one that has just started
LONG_SECONDS = 0.1  # a write that has run for less is not asked about, as most never report

_REPEAT = Error(
    code=REPEATED,
    message="This repeats an earlier call whose answer was never handed over, so it was not run. "
    "Send it under the id in duplicate_of to get that answer.",
)
_AFTER_MISSING = Error(
    code=AFTER_MISSING,
    message=f"This call was to follow another, which had not come {AFTER_SECONDS} s after it. "
    "Nothing was run. Check the ids in `after`, and send it again under a new id.",
)


class Fleet:
    def __init__(
        self, worker: int, tools: Tools, window: Window, ready: Ready, bounds: Bounds
    ) -> None:
        self._worker = worker
        self._tools = tools
        self._window = window
        self._ready = ready
        self._bounds = bounds
        self.their_tools: Tools = {}  # as far as their specs tell
        # Versions that no live worker has, with the last time when this worker saw one have it.
        self.withdrawn_at: Mapping[tuple[str, int], float] = {}
        self.poll_at = 0.0
        self.must_report = False  # its attempts, which a restored ledger would lack
        self._over: list[int] = []
        self._busy_until = 0.0
        self._expecting_since = -math.inf
        self._watched_count = 0  # in the last poll

    def rules(self, call: OpenCall) -> ToolRules | None:
        tool = call.tool, call.version
        return self._tools.get(tool) or self.their_tools.get(tool)

    def await_tool(self, call: OpenCall, partition: Partition, now: float) -> None:
        """A call for a tool that this worker lacks keeps its place while the deploy goes on."""
        if (tool := (call.tool, call.version)) not in self._tools:
            came_at, wait = (
                max(call.admitted_at, partition.taken_at),
                self._bounds.deploy_wait_seconds,
            )
            # A version that is long gone is no deploy, and must not let anyone stop a key.
            give_up_at = max(self.withdrawn_at.get(tool, now) + wait, came_at + NEWS_SECONDS)
            call.ready_at = min(came_at + wait, give_up_at)

    def expect_news(self, now: float) -> None:
        """Poll soon, and then less and less often: most waits are for one quick call."""
        self._expecting_since = now
        self.poll_at = min(self.poll_at, now + EAGER_SECONDS)

    def poll(self, running: Collection[OpenCall], now: float, *, wants_incoming: bool) -> Poll:
        """`running` are this worker's attempts that have started, and not ended."""
        return Poll(
            most=self._bounds.page,
            most_bytes=self._bounds.batch_bytes,
            wants_incoming=wants_incoming,
            watched=list(self._window.watched),
            cancellable=[
                call.call_hash
                for call in running
                if not call.writes or call.cancelled or call.started_at < now - LONG_SECONDS
            ],
            running=[call for call in running if call.outlives_worker] if self.must_report else [],
            over=self._over,
        )

    def learn(
        self,
        poll: Poll,
        found: Findings,
        owned: Mapping[int, Partition],
        running: Collection[OpenCall],
        now: float,
    ) -> list[Transition]:
        """Give the transitions of the calls that this worker must end as their owner."""
        self.must_report = False
        self._shut_lanes(found, running)
        due = [call for call in found.due if not self._may_be_completed(call)]
        ends = [self._end(call, _why_due(call)) for call in due if not _has_come(call)]
        ends += [
            self._end(call, Refused(_REPEAT, duplicate_of=call.duplicate_of))
            for call in found.incoming
            if call.duplicate_of
        ]
        seen = {each.call.call_hash: each for each in found.watched}
        for call_hash in poll.watched:
            if call_hash in self._window.watched:
                known = self._window.calls[call_hash]
                if end := self._compare(known, seen.get(call_hash), owned[known.partition], now):
                    ends.append(end)
        for change in found.changed:
            self._window.changed(change, now)
            if change.call_hash:  # the next in its lane may be another worker's
                self._expecting_since = now
        if found.incoming or len(poll.watched) != self._watched_count:
            self._busy_until, self._watched_count = now + BUSY_FOR_SECONDS, len(poll.watched)
        has_more = due or self._over or found.has_more_changes
        pause = BUSY_SECONDS if now < self._busy_until else QUIET_SECONDS
        pause = min(pause, max(EAGER_SECONDS, (now - self._expecting_since) / 4))
        self.poll_at = now if has_more else now + pause
        return ends

    def to_place(self, found: Findings) -> list[OpenCall]:
        incoming = [call for call in found.incoming if not call.duplicate_of]
        return incoming + [call for call in found.due if _has_come(call)]

    def _compare(
        self, known: OpenCall, seen: Sighting | None, partition: Partition, now: float
    ) -> Transition | None:
        if seen is None or _identity(seen.call) != _identity(known):
            self._window.stale(known.partition, known.lane)
        elif seen.call.payload is None:  # it runs on, or there was no room for its record
            pass
        elif seen.is_orphan:
            return self._end(seen.call, Crashed(seen.was_isolated, now - seen.call.started_at))
        elif seen.call.state == "waiting":
            self.await_tool(known, partition, now)
            if known.ready_at <= now:
                return self._end(seen.call, _unavailable(known))
            del self._window.watched[known.call_hash]
            self._ready.add(known, now)
        return None

    def _may_be_completed(self, call: OpenCall) -> bool:
        """By a record that has yet to be fetched."""
        is_overdue = call.state == "deferred" and not call.completion
        return is_overdue and call.partition in self._ready.unread

    def _end(self, call: OpenCall, outcome: Outcome) -> Transition:
        rules = self.rules(call)
        if not rules and call.effect == "transactional":  # its database may be its own
            rules = ToolRules(name=call.tool, effect=call.effect, reconciles=True)
        return next_state(call, outcome, rules)

    def _shut_lanes(self, found: Findings, running: Collection[OpenCall]) -> None:
        """A lane is free again when the lost attempt's worker says that it runs nothing there."""
        shut: dict[int, bytes | None] = {}
        busy = {lane for call in running for lane in call.lanes} if found.lost else ()
        for _, lane, retry, _ in found.lost:
            shut[lane] = retry if shut.get(lane, retry) == retry else None
        own = {each.fencing_token for each in found.lost if each.worker == self._worker}
        self._over = sorted(own - {each.fencing_token for each in found.lost if each.lane in busy})
        self._ready.shut = shut


def _identity(call: OpenCall) -> tuple[object, ...]:
    return call.state, call.fencing_token, call.revision, call.position


def _has_come(call: OpenCall) -> bool:
    return call.state == "delayed" and call.may_be_claimed


def _why_due(call: OpenCall) -> Outcome:
    if call.completion:
        return call.completion
    if call.is_under_way and call.state in ("waiting", "deferred"):
        return Resumed()
    if call.state == "deferred":
        return Overdue()
    if call.cancelled:
        return cancelled()
    if call.state == "incoming":
        return Refused(_AFTER_MISSING)
    return undecided() if call.state == "awaiting" else expired()


def _unavailable(call: OpenCall) -> Dead:
    message = (
        f"No worker that has version {call.version} of {call.tool} took the call in time. "
        "It may work later."
    )
    return Dead(Error(code="retries_exhausted", message=message, retryable=True))
