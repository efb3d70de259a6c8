"""One worker's state machine. It hears events, proposes a batch, and learns from the receipt.

An event only waits for the next batch, so events may come while one is under way. Memory is changed
as if the batch will hold. Where the ledger refuses a part, that lane is stale. Where the commit is
in doubt, all memory is dropped and the partitions are taken anew. Nothing is ever undone.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping

from .admission import Admission
from .cache import Cache
from .call import OpenCall, Payload
from .claims import Claims
from .fleet import Fleet
from .lifecycle import next_state
from .limits import Limits
from .marks import Marks
from .protocol import (
    Arrival,
    Batch,
    Claim,
    Effects,
    Ended,
    Fetch,
    Grant,
    Mark,
    Page,
    Partition,
    Receipt,
    Report,
)
from .ready import Ready
from .rules import Bounds, Tools
from .slots import Slots
from .transition import Transition
from .window import Window

MAX_KEPT_RECORD_BYTES = 2048  # of a call that waits. Its claim fetches a larger one again.
LAST_LANE = 2**63 - 1
ASK_AGAIN_SECONDS = 2  # while a lost attempt of a call that is reconciled may still be running
BACKLOG_SECONDS = 3  # at most, for which a partition that was just taken waits for its backlog
_IN_LANE = ("waiting", "running", "deferred", "held")


class Scheduler:
    def __init__(
        self, worker: int, tools: Tools, bounds: Bounds, chance: Callable[[], float]
    ) -> None:
        """`chance` gives numbers from 0 to 1."""
        self._bounds = bounds
        self.cache = Cache()
        self._ready = Ready(tools, self.cache)
        self._window = Window(tools, self._ready, bounds)
        self._slots = Slots(tools, bounds)
        self._limits = Limits(worker, chance, bounds.batch_buckets)
        self._claims = Claims(self._window, self._ready, self._slots, self._limits, bounds)
        self._fleet = Fleet(worker, tools, self._window, self._ready, bounds)
        self._admission = Admission(self._window, self._fleet)
        self._marks = Marks()
        self.has_lease = False
        self.is_draining = False
        self._owned: Mapping[int, Partition] = {}
        self._attempts: dict[int, OpenCall] = {}  # by token, until their endings are stored
        self._number = self._last_token = 0
        # What waits for the next batch
        self._offered: Mapping[int, Partition] = self._owned
        self._fetches: list[Fetch] = []
        self._parsed: list[Arrival] = []
        self._ended: list[Ended] = []
        self._reports: list[Report] = []
        self._unstored: list[Transition] = []  # of its own attempts
        self._owners_ends: list[Transition] = []  # of calls that wait, or whose worker is lost
        self._released: list[OpenCall] = []
        self._permits: list[int] = []
        self._has_news = False  # something was committed in no batch, and needs a mark
        # The batch that is under way
        self._began = 0.0
        self._sent: list[Transition] = []
        self._chosen: list[Claim] = []

    # Events

    def on_partitions(self, owned: Mapping[int, Partition]) -> None:
        """Those whose epochs this worker has raised, and still wants."""
        self._offered = owned

    def on_fetch(self, fetch: Fetch) -> None:
        self._fetches.append(fetch)

    def on_parsed(self, arrivals: list[Arrival]) -> None:
        """The calls of `Effects.parse`, read anew."""
        self._parsed += arrivals

    def on_ended(self, ended: Ended) -> None:
        self._ended.append(ended)

    def on_report(self, report: Report) -> None:
        """An attempt's next one waits until `Effects.reported` has this."""
        self._reports.append(report)
        if report.checkpoint and (call := self._attempts.get(report.fencing_token)):
            call.checkpoint = report.checkpoint
            call.may_have_applied |= call.effect == "workflow"

    def on_fleet(self, tools: Tools, withdrawn_at: Mapping[tuple[str, int], float]) -> None:
        self._fleet.their_tools, self._fleet.withdrawn_at = tools, withdrawn_at

    def on_decision(self) -> None:
        """Something was committed in no batch, such as an operator's decision."""
        self._has_news = True

    @property
    def is_flushed(self) -> bool:
        """Whether the ledger has all that it must know of the attempts that have ended."""
        return not (self._ended or self._unstored or self._sent or self._chosen or self._released)

    @property
    def owes_mark(self) -> bool:
        return self._marks.is_owed and bool(self._offered)

    def next_wake(self, now: float) -> float:
        """When `next_batch` will have something, if no event comes first."""
        at = min(self._fleet.poll_at, self._window.next_at, self._limits.next_at)
        return min(at, self._slots.next_at(now), self._marks.next_at if self._owned else at)

    # Proposing

    def next_batch(self, now: float) -> Batch | None:
        """If there is one, `committed` or `failed` must be called before the next."""
        self._follow_ownership()
        if self._ready.unread:
            self._await_backlogs(now)
        owned, self._began = self._owned, now
        batch = Batch(number=self._number + 1, epochs=[each.epoch for each in owned.values()])
        batch.released, batch.last_token = self._released, self._last_token
        batch.most_followers = self._bounds.batch_claims
        batch.reports, self._reports = self._reports, []
        self._add_transitions(batch, now)
        self._window.wake(now, owned)
        self._add_arrivals(batch, now)
        self._limits.begin(now)
        running = [] if now < self._fleet.poll_at else list(self._slots.running)
        if self.has_lease and not self.is_draining:
            self._add_claims(batch, now)
        batch.buckets, batch.isolated = self._limits.updates(now), self._slots.isolated
        batch.pages, batch.scans = self._window.pages(), self._scans()
        if now >= self._fleet.poll_at:
            batch.poll = self._fleet.poll(running, now, wants_incoming=not batch.placements)
        self._add_mark(batch, now)
        if not (batch.stores or batch.buckets or batch.pages or batch.scans or batch.poll):
            return None
        batch.queued, self._ready.unchecked = list(self._ready.unchecked), {}
        self._number += 1
        return batch

    def _follow_ownership(self) -> None:
        if self._offered is not self._owned:
            if lost := {n for n, each in self._owned.items() if self._offered.get(n) is not each}:
                self._window.drop(lost)
                self.cache.clear()
            self._owned = self._offered
            self._fleet.poll_at, self._fleet.must_report = 0, True
            self._ready.unread = set(self._owned)

    def _await_backlogs(self, now: float) -> None:
        """A cancel or a completion that came with no worker up must not lose to its call."""
        self._ready.unread = {
            number
            for number, each in self._owned.items()
            if each.has_backlog and now < each.taken_at + BACKLOG_SECONDS
        }

    def _add_transitions(self, batch: Batch, now: float) -> None:
        for ended in self._ended:
            change = ended.transition
            if ended.reservation.buckets:
                self._limits.hear(ended)
                if any(bucket.concurrency for bucket in ended.reservation.buckets):
                    self._permits.append(change.fencing_token)
            if ended.is_stored:
                self._has_news = True
                self._apply(change, now)
                del self._attempts[change.fencing_token]
            else:
                self._unstored.append(change)
        self._ended, batch.returned_permits = [], self._permits
        # A call has at most one transition in a batch, so that its hash can name it.
        changes, left, size = dict[bytes, Transition](), [], 0
        for change in self._unstored:
            if size >= self._bounds.batch_bytes or change.call.call_hash in changes:
                left.append(change)
            else:
                changes[change.call.call_hash] = change
                size += len(change.output or b"")
        self._sent, self._unstored = list(changes.values()), left
        self._owners_ends += [next_state(a.call, a.refusal) for a in self._parsed if a.refusal]
        # Only the owner may give up an attempt, or the next owner would not know to wait for it.
        for change in self._owners_ends:
            if change.call.partition in self._owned:
                changes.setdefault(change.call.call_hash, change)
                batch.touched.add(change.call.partition)
        batch.transitions, self._owners_ends = list(changes.values()), []
        for change in batch.transitions:
            self._apply(change, now)

    def _apply(self, change: Transition, now: float) -> None:
        call = change.call
        self._slots.give_back(call)
        if change.lost:
            retry = call.call_hash if call.effect == "idempotent" or change.doubt else None
            self._ready.shut |= dict.fromkeys(call.lanes, retry)
        if change.state not in ("waiting", "deferred", "held"):
            self._ready.unblock(call.call_hash, now)
        if change.lost or call.completion or change.state == "incoming" or _yields(change):
            self._fleet.poll_at = 0
        if not self._window.apply(change, now) and change.was in _IN_LANE:
            self._stale(call)

    def _add_arrivals(self, batch: Batch, now: float) -> None:
        owned = self._owned
        for arrival in self._parsed:
            if not arrival.refusal and (partition := owned.get(arrival.call.partition)):
                self._admission.place(batch, arrival, partition)
        fetches = [f for f in self._fetches if owned.get(f.partition.number) is f.partition]
        self._parsed, self._fetches = [], []
        if fetches:
            self._admission.admit(batch, fetches, now)

    def _add_claims(self, batch: Batch, now: float) -> None:
        self._chosen = self._claims.choose(now)
        arrivals = {each.call: each for each in batch.arrivals} if self._chosen else {}
        for claim in self._chosen:
            if not claim.reservation.buckets and (arrival := arrivals.get(claim.call)):
                arrival.claim_from = claim.claim_from
            else:
                batch.claims.append(claim)
                batch.touched.add(claim.call.partition)
        if self.cache:
            batch.cached = [each.call for each in self._chosen if self.cache.has(each.call)]

    def _scans(self) -> list[Page]:
        """To find the lanes that earlier owners left."""
        starts = [(n, p.scan_from) for n, p in self._owned.items() if p.scan_from is not None]
        if not starts or self._window.wants_pages:
            return []
        most = max(min(10, self._bounds.page), self._bounds.page // len(starts))
        return [Page(number, lane, 0, most) for number, lane in starts]

    def _add_mark(self, batch: Batch, now: float) -> None:
        if batch.has_work or self._has_news:
            self._has_news = False
            self._marks.worked(now)
        if self._marks.is_owed and self._owned:
            replays = any(_is_replayed_write(claim.call) for claim in batch.claims)
            if replays or self.is_draining or now >= self._marks.next_at:
                batch.marks, batch.touched = True, set(self._owned)

    # Learning

    def committed(self, batch: Batch, receipt: Receipt, now: float) -> Effects:
        effects, window = Effects(), self._window
        self._released, self._permits, self._claims.paused = [], [], receipt.paused
        self._limits.committed(receipt, self._began, now)
        self._owners_ends = self._admission.committed(batch, receipt, self._owned, now)
        effects.refusals = [each for each in batch.refusals if each.call.position]
        effects.reported = [(n, n in receipt.reported) for _, n, *_ in batch.reports]
        self._learn_of_transitions(batch, receipt, effects)
        self._learn_of_claims(batch, receipt, effects, now)
        if batch.pages or batch.scans:
            self._fill_lanes(batch, receipt, now)
        if batch.poll and (found := receipt.findings):
            running = self._slots.running
            self._owners_ends += self._fleet.learn(batch.poll, found, self._owned, running, now)
            effects.parse, effects.cancel = self._fleet.to_place(found), found.cancelled
        if batch.marks:
            for number, epoch in receipt.new_epochs:
                self._owned[number].epoch = epoch
            replays = [call for call, _ in effects.start if _is_replayed_write(call)]
            effects.mark = Mark(*min(receipt.new_epochs), replays)
            self._marks.marked(now)
        for call in (each.call for part in (batch.arrivals, batch.transitions) for each in part):
            if call.size > MAX_KEPT_RECORD_BYTES and call.state == "waiting":
                call.payload = None
        effects.throttled = self._claims.held_back()
        window.trim(now)
        return effects

    def failed(self, batch: Batch) -> None:
        """The batch was fenced, or may or may not have been committed. No partition is owned now.

        Its endings are sent again, which a compare-and-set makes harmless. Its claims are given
        back, since none has started.
        """
        self._unstored, self._sent = self._sent + self._unstored, []
        self._reports[:0] = batch.reports
        for claim in self._chosen:
            self._slots.give_back(claim.call)
            self._released.append(claim.call)
        self._chosen, self._fetches, self._parsed, self._offered = [], [], [], {}
        self._limits.failed()
        self._follow_ownership()

    def _learn_of_transitions(self, batch: Batch, receipt: Receipt, effects: Effects) -> None:
        effects.stored = batch.transitions
        if outdated := receipt.outdated:
            effects.stored = [t for t in batch.transitions if t.call.call_hash not in outdated]
            effects.late = [t for t in self._sent if t.call.call_hash in outdated]
            self._fleet.poll_at = 0  # a lost attempt may be over
            for change in batch.transitions:
                if change.call.call_hash in outdated:
                    self._stale(change.call)
        for change in self._sent:
            del self._attempts[change.fencing_token]
        self._sent = []

    def _learn_of_claims(self, batch: Batch, receipt: Receipt, out: Effects, now: float) -> None:
        granted = dict(receipt.claimed)
        for arrival in batch.arrivals:
            position = arrival.call.position
            if arrival.claim_from is None or not position:
                continue
            if position not in receipt.blocked and position not in receipt.set_aside:
                granted[arrival.call.call_hash] = Grant(position)
        for call, last_write in zip(batch.cached, receipt.last_writes, strict=True):
            self.cache.drop_before(call, last_write)
        for call in batch.queued:
            if call.queue and (blocker := receipt.blockers.get(call.call_hash)):
                self._block(call, blocker, now)
        for call, _, reservation in self._chosen:
            if grant := granted.get(call.call_hash):
                self._grant(call, grant, now)
                out.start.append((call, reservation))
                continue
            self._slots.give_back(call)
            self._limits.give_back(reservation, receipt.refused_buckets)
            if self._window.calls.get(call.call_hash) is not call:
                continue
            is_paused = "" in receipt.paused or call.tool in receipt.paused
            if blocker := receipt.blockers.get(call.call_hash):
                self._block(call, blocker, now)
            elif is_paused or any(each in receipt.refused_buckets for each in reservation.buckets):
                call.state = "waiting"
                self._ready.add(call, now)
            else:
                self._stale(call)
                self._fleet.poll_at = 0  # a lost attempt may be the cause
        self._chosen = []

    def _block(self, call: OpenCall, blocker: bytes, now: float) -> None:
        self._ready.block(call, blocker)
        if blocker not in self._window.calls:
            self._fleet.expect_news(now)

    def _grant(self, call: OpenCall, grant: Grant, now: float) -> None:
        token, record, call.checkpoint = grant
        call.started_at = now
        if call.doubt and any(lane in self._ready.shut for lane in call.lanes):
            call.quiet_at = max(call.quiet_at, now + ASK_AGAIN_SECONDS)
        if not call.attempts:
            call.first_started_at = now
        if call.crashes:
            self._slots.started(call, now)
        call.fencing_token, call.attempts = token, call.attempts + 1
        self._attempts[token], self._last_token = call, max(token, self._last_token)
        if record is not None:
            call.payload = Payload(record)
        if lane := self._window.lanes.get(call.lane):
            lane.last_started = max(lane.last_started, call.position)
            if call.writes:
                lane.last_written = call.position
        if call.writes and call.key is not None:
            self.cache.drop(call.key)

    def _fill_lanes(self, batch: Batch, receipt: Receipt, now: float) -> None:
        paged, scanned = defaultdict[int, list[OpenCall]](list), defaultdict[int, list[int]](list)
        for call in receipt.paged:
            self._fleet.await_tool(call, self._owned[call.partition], now)
            paged[call.lane].append(call)
        for page in batch.pages:
            self._window.fill(page, paged[page.lane], now, self._attempts)
        for partition, lane in receipt.scanned:
            scanned[partition].append(lane)
            self._window.open(partition, lane)
        for scan in batch.scans:
            lanes = scanned[scan.partition]
            has_more = len(lanes) == scan.most and lanes[-1] < LAST_LANE
            self._owned[scan.partition].scan_from = lanes[-1] + 1 if has_more else None

    def _stale(self, call: OpenCall) -> None:
        if call.partition in self._owned:
            self._window.stale(call.partition, call.lane)


def _is_replayed_write(call: OpenCall) -> bool:
    return call.revision > 0 and call.writes


def _yields(change: Transition) -> bool:
    return change.state == "deferred" and not change.delay
