"""The tables of the ledger's model. Each file here follows its namesake in infra/ledger/sql.

tests/ledger/test_model.py plays the same steps on PostgreSQL, and compares.
"""

import functools
from dataclasses import dataclass, field

from toolrail.workers.core import call
from toolrail.workers.core.call import OpenCall, Payload

lane_of = functools.lru_cache(1024)(call.lane_of)

OFFSET = 1_000_000  # the ledger's clock, less the workers'
TIMEOUT_SECONDS = 4  # of every tool
GRACE_SECONDS = 6  # past its time-out, a lost attempt has surely stopped

_AS_THEY_ARE = (
    *("call_hash", "id", "partition", "tool", "tenant", "version", "effect", "key", "state"),
    *("position", "fencing_token", "revision", "attempts", "failures", "crashes", "cancelled"),
    *("may_have_applied", "forced", "fingerprint", "duplicate_of", "further_keys"),
    *("completion", "doubt", "parent", "hold"),
)


@dataclass(eq=False, kw_only=True, slots=True)
class Row:
    call_hash: bytes
    id: str
    record: bytes
    partition: int
    position: int
    tool: str
    version: int
    tenant: str | None
    effect: str | None
    key: str | None
    further_keys: tuple
    further_partitions: tuple
    fingerprint: int | None
    admitted_at: float
    parent: bytes | None = None
    hold: bytes | None = None
    state: str = "incoming"
    lane: int | None = None
    first_position: int | None = None
    fencing_token: int = 0
    worker: int | None = None
    revision: int = 0
    attempts: int = 0
    failures: int = 0
    crashes: int = 0
    may_have_applied: bool = False
    cancelled: bool = False
    forced: bool = False
    overruled: bool = False
    approved: bool = False
    priority: int = 0
    completion: object = None
    doubt: object = None
    checkpoint: bytes | None = None
    quiet_at: float | None = None
    duplicate_of: str | None = None
    code: str | None = None
    applied: str | None = None
    result: tuple | None = None
    first_started_at: float | None = None
    started_at: float | None = None
    ready_at: float | None = None
    deadline: float | None = None
    due_at: float | None = None
    finished_at: float | None = None
    replayed_at: float | None = None

    @property
    def own_lane(self):
        return lane_of(self.key, self.call_hash, self.hold)

    @property
    def keys(self):
        return () if self.key is None else (self.key, *self.further_keys)

    @property
    def own_lanes(self):
        """With their partitions, the first key's first."""
        further = zip(self.further_partitions, self.further_keys, strict=True)
        lanes = ((n, lane_of(key, b"", self.hold)) for n, key in further)
        return [(self.partition, self.own_lane), *lanes]

    @property
    def lost_lanes(self):
        return [lane_of(key, self.call_hash) for key in self.keys or [None]]

    @property
    def is_under_way(self):
        return self.effect == "workflow" and self.may_have_applied

    @property
    def passes_own_lost_attempt(self):
        return self.effect == "idempotent" or bool(self.doubt)

    @property
    def first_place(self):
        return self.first_position or self.position

    @property
    def writes(self):
        return self.effect not in ("read", None)


@dataclass
class FollowerRow:
    position: int
    partition: int
    since: float
    after: list
    awaited: bytes | None = None


@dataclass
class PartitionRow:
    epoch: int = 0
    next_offset: int | None = None


@dataclass
class LeaseRow:
    renewed_at: float
    silent: bool = False


@dataclass
class Tables:
    partitions: list[PartitionRow]
    now: float = OFFSET
    calls: dict = field(default_factory=dict)  # by hash, as are the next two
    finished: dict = field(default_factory=dict)
    unanswered: dict = field(default_factory=dict)  # the turns of models' writes
    resends: dict = field(default_factory=dict)  # whether each has had its answer
    outbox: dict = field(default_factory=dict)  # when each row is due, and its results
    changes: list = field(default_factory=list)
    waits: dict = field(default_factory=dict)  # changes, by the blocker and the call that waits
    followers: dict = field(default_factory=dict)  # by hash
    loans: dict = field(default_factory=dict)  # positions, by lane and priority
    workers: dict = field(default_factory=dict)
    batches: dict = field(default_factory=dict)  # each worker's last number and isolated call
    lost_attempts: dict = field(default_factory=dict)  # with the times by which they end
    buckets: dict = field(default_factory=dict)
    permits: list = field(default_factory=list)  # fencing tokens, buckets and workers
    pauses: set = field(default_factory=set)
    last_number: int = 0
    version: int = 0  # counts the changes to calls

    def next_number(self):
        self.last_number += 1
        return self.last_number

    def after(self, seconds):
        return round(self.now + seconds, 6)

    def find(self, call_hash):
        return self.calls.get(call_hash) or self.finished.get(call_hash)

    def every_call(self):
        return [*self.calls.values(), *self.finished.values()]

    def lane(self, partition, lane):
        rows = [c for c in self.calls.values() if c.lane == lane and c.partition == partition]
        return sorted(rows, key=lambda row: row.position)

    def whole_lane(self, partition, lane):
        """With the calls that have its key as a further one."""
        further = (c for c in self.calls.values() if c.further_keys and c.lane is not None)
        rows = [c for c in further if (partition, lane) in c.own_lanes[1:]]
        return sorted(rows + self.lane(partition, lane), key=lambda row: row.position)

    def priority(self, row):
        lanes = [row.lane, *(lane for _, lane in row.own_lanes[1:])]
        lent = (n for (lane, n), to in self.loans.items() if lane in lanes and to > row.position)
        return max([row.priority, *lent])

    def open_call(self, row, *, with_record):
        return OpenCall(
            **{name: getattr(row, name) for name in _AS_THEY_ARE},
            lane=row.lane or 0,
            size=len(row.record),
            admitted_at=row.admitted_at - OFFSET,
            first_started_at=(row.first_started_at or row.admitted_at) - OFFSET,
            priority=self.priority(row),
            started_at=(row.started_at or self.now) - OFFSET,
            quiet_at=(row.quiet_at or self.now) - OFFSET,
            ready_at=(row.ready_at or self.now) - OFFSET,
            payload=Payload(row.record) if with_record else None,
        )
