"""What passes between the core and the rest, as plain data.

Events go in. The core proposes a `Batch`, the ledger commits it and gives a `Receipt`, and from
that the core says what `Effects` follow. infra/ledger/sql/commit.sql is the ledger's side.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...contracts.keys import partition_for
from .buckets import Bucket, BucketState, Reservation
from .call import OpenCall
from .outcomes import Completed, Dead, Outcome, Refused
from .transition import Transition

FIRST_LANE = -(2**63)

# Events


@dataclass(slots=True, eq=False, kw_only=True)
class Partition:
    """One stretch of owning a partition. Whatever was read in an earlier stretch is void."""

    number: int
    epoch: int
    routing: int  # the count over which keys are hashed; changing it raises every epoch
    taken_at: float = 0
    next_offset: int | None = None  # the ledger's
    appended_ms: int = 0  # the latest time on the records that have been fetched
    has_backlog: bool = False  # Kafka may have records from before `taken_at`, yet to be fetched
    scan_from: int | None = FIRST_LANE  # None once every lane that was left behind is found


@dataclass(slots=True, eq=False)
class Arrival:
    """A call that has been read from its record."""

    call: OpenCall
    refusal: Refused | Dead | None = None
    deadline: float | None = None  # in seconds since 1970, as is `sent_at`
    by_fingerprint: bool = False  # equal calls must be able to find it
    model_turn: str | None = None
    answer_handed_over: bool | None = None  # then it is no call, but word of a model's earlier one
    sent_at: float = 0
    after: Sequence[bytes] = ()  # the calls that must have their places before it gets its own
    claim_from: int | None = None  # set by the core, if it is to be admitted as running
    further_partitions: Sequence[int] = ()  # of its further keys
    not_before: float | None = None  # in seconds since 1970, if that is yet to come
    cancels: bool = False  # then it is no call, but cancels the one with its hash
    completion: Completed | None = None  # likewise. A forged token gives a hash that no call has.
    wakes: bool = False  # likewise. Its hash is a workflow's, and its id that of a step

    @property
    def is_call(self) -> bool:
        return self.answer_handed_over is None and not (
            self.cancels or self.completion or self.wakes
        )

    def route(self, routing: int) -> None:
        """Give it the partitions that it belongs in, when keys are hashed over so many."""
        call = self.call
        if call.key is None:
            call.partition %= routing
            return
        call.partition = partition_for(call.key, routing)
        if call.further_keys:
            self.further_partitions = [partition_for(key, routing) for key in call.further_keys]


class Fetch(NamedTuple):
    """Consecutive records of one partition."""

    partition: Partition
    arrivals: list[Arrival]
    next_offset: int
    appended_ms: int = 0
    lost_records: int = 0  # before these, which Kafka had deleted


class Ended(NamedTuple):
    """An attempt of this worker, whose code has stopped."""

    transition: Transition
    outcome: Outcome
    reservation: Reservation
    invoked: bool  # the tool itself ran
    is_stored: bool = False  # it was committed with the tool's own writes


class Report(NamedTuple):
    """How far an attempt of this worker has come."""

    call_hash: bytes
    fencing_token: int
    progress: bytes | None  # as JSON, for operators
    checkpoint: bytes | None


# The batch


class Claim(NamedTuple):
    call: OpenCall
    claim_from: int  # the ledger has said that nothing before this position conflicts with it
    reservation: Reservation


class BucketUpdate(NamedTuple):
    """Refused, with the claims that use it, if less is left of the bucket than was `assumed`."""

    bucket: Bucket
    assumed: BucketState
    new: BucketState | None  # None if nothing is to change


class Page(NamedTuple):
    """So many calls of a lane after a position. In a scan, so many lanes from this one on."""

    partition: int
    lane: int
    after: int
    most: int


class Poll(NamedTuple):
    most: int
    most_bytes: int
    wants_incoming: bool
    watched: list[bytes]  # calls that others may have changed
    cancellable: list[bytes]  # which run here, and could be told of a cancel
    running: list[OpenCall]  # attempts that the ledger must have as running, or else as lost
    over: list[int]  # the fencing tokens of this worker's lost attempts that have stopped


@dataclass(slots=True, eq=False, kw_only=True)
class Batch:
    """Applied in this order, in one commit. If a touched epoch is not current, nothing is.

    A poll checks all of the epochs.
    """

    number: int
    epochs: list[int]
    touched: set[int] = field(default_factory=set)  # partitions to hold until the commit
    entered: set[int] = field(default_factory=set)  # those of further keys, whoever owns them
    has_followers: bool = False  # some arrivals have an `after`, so all partitions are held
    most_followers: int = 0  # to look at
    isolated: bytes | None = None  # see slots.py
    # What a batch in doubt may have claimed. Each is given back if its token is above `last_token`.
    released: Sequence[OpenCall] = ()
    last_token: int = 0
    returned_permits: list[int] = field(default_factory=list)  # by fencing token
    reports: Sequence[Report] = ()
    completions: list[Arrival] = field(default_factory=list)
    transitions: list[Transition] = field(default_factory=list)
    placements: list[Arrival] = field(default_factory=list)  # of incoming calls
    arrivals: list[Arrival] = field(default_factory=list)
    model_calls: list[Arrival] = field(default_factory=list)  # their new writes, and word of old
    refusals: list[Transition] = field(default_factory=list)  # of arrivals, if they are new
    cancels: list[Arrival] = field(default_factory=list)
    wakes: list[bytes] = field(default_factory=list)  # of workflows
    progress: dict[int, Fetch] = field(default_factory=dict)  # the last of each partition
    buckets: Sequence[BucketUpdate] = ()
    claims: list[Claim] = field(default_factory=list)
    cached: Sequence[OpenCall] = ()  # claimed reads, whose outputs another owner may have outdated
    queued: Sequence[OpenCall] = ()  # wait for a limit, and should not draw on it before their turn
    pages: Sequence[Page] = ()
    scans: Sequence[Page] = ()
    poll: Poll | None = None
    marks: bool = False  # raise the epochs of the touched partitions

    @property
    def has_work(self) -> bool:
        """Whether it changes a call."""
        return bool(self.transitions or self.progress or self.claims or self.placements)

    @property
    def stores(self) -> bool:
        stores_limits = self.returned_permits or any(each.new for each in self.buckets)
        reports = self.reports or (self.poll and self.poll.running)
        return self.has_work or self.marks or bool(self.released or stores_limits or reports)


# The receipt


class Grant(NamedTuple):
    fencing_token: int
    record: bytes | None = None  # if the claim lacked it
    checkpoint: bytes | None = None


class Sighting(NamedTuple):
    call: OpenCall
    is_orphan: bool  # it runs, and its worker is lost
    was_isolated: bool


class LostAttempt(NamedTuple):
    """One that the ledger has given up, and whose code may be running all the same."""

    fencing_token: int
    lane: int
    retry: bytes | None  # the call, if it may be tried again or reconciled meanwhile
    worker: int


class Change(NamedTuple):
    """An operator or a loan has changed this lane, or else the wait of a call in it is over."""

    partition: int
    lane: int
    call_hash: bytes | None = None


class Joined(NamedTuple):
    """A call that had to follow others, and now has its place."""

    call_hash: bytes
    partition: int
    lane: int | None  # None for a replay or a delayed call, which is now incoming like any other
    position: int


class Findings(NamedTuple):
    """The answer to a poll. A call comes with its payload as far as `most_bytes` allows."""

    changed: Sequence[Change] = ()
    due: Sequence[OpenCall] = ()  # cancelled or completed, or its timer has run out
    incoming: Sequence[OpenCall] = ()
    watched: Sequence[Sighting] = ()  # one that is done is left out
    cancelled: Sequence[int] = ()  # the fencing tokens of `cancellable` ones
    lost: Sequence[LostAttempt] = ()  # once for each of their lanes
    has_more_changes: bool = False


@dataclass(slots=True, kw_only=True)
class Receipt:
    clock_offset: float = 0  # the ledger's clock, less the core's
    paused: Collection[str] = ()  # tools, or "" for all
    reported: Collection[int] = ()  # the fencing tokens of the reports that were stored
    outdated: Collection[bytes] = ()  # the calls of transitions that did not take hold
    overtaken: Collection[bytes] = ()  # placements that were refused for a later write
    positions: Sequence[int] = ()  # one for each arrival. The next three are among them.
    known: Collection[int] = ()  # its id was known, so it is a resend
    set_aside: Collection[int] = ()  # it repeats a model's write, and is incoming
    blocked: Collection[int] = ()  # its claim was refused. Otherwise its position is its token.
    joined: Sequence[Joined] = ()  # in the order of their positions
    has_lent: bool = False  # a call has lent its priority, so its lanes have changed
    refused_buckets: Collection[Bucket] = ()
    buckets: Mapping[Bucket, BucketState] = field(default_factory=dict)
    claimed: Mapping[bytes, Grant] = field(default_factory=dict)
    last_writes: Sequence[int] = ()  # the position of the last on the keys of each `cached` read
    # For a refused or `queued` call, the one that it must follow through a further key.
    blockers: Mapping[bytes, bytes] = field(default_factory=dict)
    paged: Sequence[OpenCall] = ()
    scanned: Sequence[tuple[int, int]] = ()  # partitions and lanes
    findings: Findings | None = None
    new_epochs: Sequence[tuple[int, int]] = ()  # with their partitions


# What follows


class Mark(NamedTuple):
    """An epoch that the ledger has had, and the replayed writes that started with it."""

    partition: int
    epoch: int
    replays: list[OpenCall]


@dataclass(slots=True)
class Effects:
    start: list[tuple[OpenCall, Reservation]] = field(default_factory=list)
    stored: list[Transition] = field(default_factory=list)  # publish their records
    refusals: list[Transition] = field(default_factory=list)  # and those of these
    late: list[Transition] = field(default_factory=list)  # their calls had other outcomes by then
    parse: Sequence[OpenCall] = ()  # incoming calls, and delayed ones that are due, for `on_parsed`
    cancel: Sequence[int] = ()  # by fencing token
    reported: Sequence[tuple[int, bool]] = ()  # likewise, and whether the report was stored
    throttled: Sequence[tuple[OpenCall, str]] = ()  # tell their senders why
    mark: Mark | None = None
