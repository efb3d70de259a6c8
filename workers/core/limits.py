"""Drawing on the fleet's limits and breakers.

The core reserves from what it last heard of a bucket, and the batch carries that assumption beside
the claims. If less is left, the ledger refuses them and says how the bucket stands. So a limit that
is not reached costs no trip to the ledger.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from .buckets import Bucket, BucketState, Feedback, Reservation
from .outcomes import Deferred, Failed, Refused, Returned, TryLater, Unstarted
from .protocol import BucketUpdate, Ended, Receipt
from .rules import BreakerRule

# A token is reserved up to this far ahead, so that its attempt starts on time, not after a commit.
AHEAD_SECONDS = 0.1
LATE_SECONDS, LATE_SHARE = 0.05, 0.1  # how late it may start; the share is of the rate's interval
MAX_LEAD_SECONDS = 1
PERMIT_POLL_SECONDS = 0.02  # another worker's attempt may end at any time
SHUT_POLL_SECONDS = 0.5  # and so may its probe, or an operator may reopen the limit
STARVING_SECONDS = 0.5
MAX_KNOWN_BUCKETS = 10_000  # one that is forgotten is taken for full
_ANY_COUNT = 2**62


@dataclass(slots=True)
class _Draft:
    """A bucket in the batch that is under way."""

    before: BucketState
    state: BucketState
    feedback: Feedback | None
    was_denied: bool = False


class Limits:
    def __init__(self, worker: int, chance: Callable[[], float], most_buckets: int) -> None:
        self._worker = worker
        self._chance = chance
        self._most_buckets = most_buckets
        self._offset: float | None = None  # the ledger's clock, less the core's
        self._known: dict[Bucket, BucketState] = {}
        self._drafts: dict[Bucket, _Draft] = {}
        self._feedback: dict[Bucket, Feedback] = {}
        self._unused: list[Reservation] = []
        self._denied_since: dict[Bucket, float] = {}
        self.blocked: dict[Bucket, float] = {}  # not worth asking before then
        # While commits are so slow that attempts miss their times, tokens are taken further ahead.
        self._lead_seconds = 0.0
        self._misses = 0

    @property
    def next_at(self) -> float:
        return min(self.blocked.values(), default=math.inf)

    def is_open(self, buckets: tuple[Bucket, ...]) -> bool:
        return self._offset is not None and not any(each in self.blocked for each in buckets)

    def has_room(self, buckets: tuple[Bucket, ...]) -> bool:
        """Whether the batch that is under way can take these too."""
        return len(self._drafts) < self._most_buckets or all(b in self._drafts for b in buckets)

    def hear(self, ended: Ended) -> None:
        outcome, reservation = ended.outcome, ended.reservation
        if not ended.invoked:
            self.give_back(reservation)
        if isinstance(outcome, Unstarted) and outcome.late_by:
            most = min(LATE_SECONDS * 2**self._misses, MAX_LEAD_SECONDS)
            self._lead_seconds = max(self._lead_seconds, min(outcome.late_by, most))
        for bucket in reservation.buckets:
            if feedback := _feedback_on(bucket, ended):
                self._feedback[bucket] = self._feedback.get(bucket, Feedback()).then(feedback)
            if bucket.concurrency and (state := self._known.get(bucket)):
                self._known[bucket] = state._replace(running=max(0, state.running - 1))
            if feedback or bucket.concurrency:
                self.blocked.pop(bucket, None)
        if ended.invoked and reservation.start_by < math.inf:
            self._misses = 0

    def give_back(self, reservation: Reservation, refused: Collection[Bucket] = ()) -> None:
        """Only an attempt that runs spends a token, or a breaker's probe.

        Nothing was taken of a `refused` bucket, though another worker may have stored the same.
        """
        if refused:
            pairs = zip(reservation.buckets, reservation.states, strict=True)
            taken = {bucket: states for bucket, states in pairs if bucket not in refused}
            reservation = reservation._replace(buckets=(*taken,), states=(*taken.values(),))
        if any(before.times != after.times for before, after in reservation.states):
            self._unused.append(reservation)

    def begin(self, now: float) -> None:
        """Start on a batch, with what attempts have said and left unused."""
        for bucket in [each for each, until in self.blocked.items() if until <= now]:
            del self.blocked[bucket]
        for bucket in list(self._feedback)[: self._most_buckets]:
            self._draft(bucket, now)
        unused, self._unused = self._unused, []
        # A token that later ones were spaced after can't be undone, so the last one goes first.
        for reservation in sorted(unused, key=_order_taken, reverse=True):
            for bucket, (before, after) in zip(
                reservation.buckets, reservation.states, strict=True
            ):
                draft = self._draft(bucket, now)
                if draft.state.times == after.times:
                    draft.state = draft.state._replace(
                        full_at=before.full_at, shut_until=before.shut_until
                    )
                    self.blocked.pop(bucket, None)

    def reserve(self, buckets: tuple[Bucket, ...], now: float) -> Reservation | None:
        """Take from all of the buckets, or from none."""
        assert self._offset is not None
        drafts, then = [self._draft(each, now) for each in buckets], now + self._offset
        interval = min(each.interval_seconds or math.inf for each in buckets)
        soonest = then + (self._lead_seconds if interval < math.inf else 0)
        pairs = list(zip(buckets, drafts, strict=True))
        times = [draft.state.earliest(b.rule, then, self._worker) for b, draft in pairs]
        if max(times) > soonest + AHEAD_SECONDS:
            for (bucket, draft), at in zip(pairs, times, strict=True):
                draft.was_denied |= at > soonest + AHEAD_SECONDS
                since = self._denied_since.setdefault(bucket, now) if at == math.inf else now
                if now - since > STARVING_SECONDS:
                    draft.state = draft.state.starving(then, self._worker)
            return None
        start, states = max(soonest, *times), []
        for bucket, draft in pairs:
            before, draft.state = draft.state, draft.state.taken(bucket.rule, start, self._worker)
            states.append((before, draft.state))
        start -= self._offset
        start_by = start + max(LATE_SECONDS, LATE_SHARE * interval)
        return Reservation(buckets, start, start_by, tuple(states))

    def updates(self, now: float) -> list[BucketUpdate]:
        updates, then = [], now + (self._offset or 0)
        for bucket, draft in self._drafts.items():
            permits = draft.state.running - draft.before.running
            most = bucket.concurrency - permits if bucket.concurrency and permits else _ANY_COUNT
            # A bucket that is full by now is as good as any that was full earlier.
            assumed = draft.before._replace(full_at=max(draft.before.full_at, then), running=most)
            new = None if draft.state == draft.before else draft.state
            updates.append(BucketUpdate(bucket, assumed, new))
        return updates

    def committed(self, receipt: Receipt, began: float, now: float) -> None:
        self._offset = receipt.clock_offset
        if self._drafts and self._lead_seconds:
            self._misses = min(self._misses + 1, 10)
        self._lead_seconds = min(self._lead_seconds, 2 * (now - began))
        for bucket, draft in self._drafts.items():
            self._known.pop(bucket, None)  # so that the oldest comes first
            state = self._known[bucket] = receipt.buckets[bucket]
            if bucket in receipt.refused_buckets:
                self._keep_feedback([bucket])
            elif draft.state.running > draft.before.running:
                self._denied_since.pop(bucket, None)
            if draft.was_denied and bucket not in self._feedback:
                self._block(bucket, state, now)
        self._drafts = {}
        while len(self._known) > MAX_KNOWN_BUCKETS:
            oldest = next(iter(self._known))
            del self._known[oldest]
            self._denied_since.pop(oldest, None)

    def failed(self) -> None:
        self._keep_feedback(self._drafts)
        self._drafts, self._known, self._unused = {}, {}, []

    def _draft(self, bucket: Bucket, now: float) -> _Draft:
        draft = self._drafts.get(bucket)
        if draft is None:
            state = before = self._known.get(bucket, BucketState())
            if feedback := self._feedback.pop(bucket, None):
                state = state.after(bucket.rule, now + (self._offset or 0), feedback)
            draft = self._drafts[bucket] = _Draft(before, state, feedback)
        return draft

    def _keep_feedback(self, buckets: Iterable[Bucket]) -> None:
        for bucket in buckets:
            if unstored := self._drafts[bucket].feedback:
                self._feedback[bucket] = unstored.then(self._feedback.get(bucket, Feedback()))

    def _block(self, bucket: Bucket, state: BucketState, now: float) -> None:
        then = now + (self._offset or 0)
        wait = state.earliest(bucket.rule, then, self._worker) - then
        if wait == math.inf:
            self.blocked[bucket] = now + PERMIT_POLL_SECONDS * (0.5 + self._chance())
        elif wait > AHEAD_SECONDS / 2:
            # By chance each worker is sometimes the first to ask.
            wait -= AHEAD_SECONDS * (0.4 + 0.6 * self._chance())
            is_shut = state.shut_until > then
            self.blocked[bucket] = now + (min(wait, SHUT_POLL_SECONDS) if is_shut else wait)


def _feedback_on(bucket: Bucket, ended: Ended) -> Feedback | None:
    outcome = ended.outcome
    if not isinstance(bucket.rule, BreakerRule):
        wait = outcome.after if isinstance(outcome, TryLater) else None
        return Feedback(wait_seconds=wait) if wait else None
    if isinstance(outcome, TryLater | Failed):
        return Feedback(failures=1)
    is_tools_own = isinstance(outcome, Refused) and outcome.error.source == "tool"
    was_answered = is_tools_own or isinstance(outcome, Returned | Deferred)
    return Feedback(succeeded=True) if was_answered else None


def _order_taken(reservation: Reservation) -> tuple[float, float]:
    return reservation.start_at, max(after.full_at for _, after in reservation.states)
