"""Giving calls their places: those fetched from Kafka, and those that are handed over."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..contracts.messages import Error
from ..contracts.records import same_call
from ..infra.ledger import Db, Ledger, Row
from ..infra.ledger.queries import columns
from .backlog import Backlog
from .claims import Claims
from .endings import Ending, conclude
from .entry import Entry, answerable, encoded
from .outcomes import Dead
from .ownership import Owned
from .paging import Paging
from .reader import UNREADABLE, Arrival, Reader
from .recorder import Recorder
from .repeats import await_receipts, in_steps, refuse_repeats
from .turn import MAX_ADOPTIONS, Turn

ROW_COLUMNS = 22  # of `Admission.row`

_FORGOTTEN = Dead(
    Error(
        code="outcome_unknown",
        message="The call waited in Kafka for too long to tell whether it has run before. "
        "It was not run now. Do not send it again: a person must check.",
    ),
    doubtful=True,
)
_OVERTAKEN = Dead(
    Error(
        code="overtaken",
        message="The call was replayed, but a later call has since written to its record or asked "
        "for the same. It was not run again. Do not send it again: a person must decide.",
    )
)


@dataclass(slots=True, kw_only=True)
class Batch:
    """Consecutive records of one partition."""

    owned: Owned
    arrivals: list[Arrival]
    next_offset: int
    appended_ms: int
    lost: int  # records before these, which Kafka had deleted


@dataclass(kw_only=True)
class Admission:
    ledger: Ledger
    toolset: str
    worker: int
    reader: Reader
    backlog: Backlog
    paging: Paging
    claims: Claims
    recorder: Recorder
    has_incoming: bool = False

    async def admit(self, turn: Turn, batches: list[Batch]) -> None:
        """Insert the calls together with the offsets that follow them."""
        arrivals = [arrival for batch in batches for arrival in batch.arrivals]
        await self._place_foreign(turn, arrivals)
        if not any(arrival.is_from_model for arrival in arrivals):
            await self._admit(turn, arrivals, batches)
            return
        steps = list(in_steps(arrivals))
        for step in steps:
            calls = await refuse_repeats(self.ledger, turn.db, step)
            queued = await self._admit(turn, calls, batches if step is steps[-1] else [])
            await await_receipts(self.ledger, turn.db, queued)

    async def _admit(
        self, turn: Turn, arrivals: list[Arrival], batches: list[Batch]
    ) -> list[Entry]:
        """Give the new calls that were not refused."""
        # Each is taken for new, as nearly all are. The insert then says which were not.
        new: dict[bytes, Ending | None] = {}
        first = []
        for arrival in arrivals:
            entry = arrival.entry
            if entry.ident in new or entry.ident in self.backlog.entries:
                continue
            refusal = _FORGOTTEN if arrival.forgotten else arrival.refusal
            entry.seq = next(turn.numbers)
            new[entry.ident] = conclude(entry, refusal) if refusal else None
            first.append(entry)
            if not refusal:
                self.route(turn, entry)
        self.claims.pick_unlimited(turn)
        admitted = await self.insert(turn.db, {entry: new[entry.ident] for entry in first}, batches)
        for entry in first:
            if entry not in admitted:
                self.claims.unpick(turn, entry)
                self.backlog.remove(entry.ident)
            elif ending := new[entry.ident]:
                turn.records += self.recorder.answers(ending, ())
                turn.ended.append(ending)
            else:
                turn.unclaimed.pop(entry, None)
        if len(admitted) < len(arrivals):
            await self._answer(turn, [a.entry for a in arrivals if a.entry not in admitted])
        return [entry for entry in admitted if not new[entry.ident]]

    async def adopt(self, turn: Turn) -> None:
        """Read handed-over calls anew, and put each at the back of its lane."""
        sql = self.ledger.sql
        rows = await turn.db.fetch(sql.incoming, self.toolset, list(turn.owned), MAX_ADOPTIONS)
        self.has_incoming = len(rows) == MAX_ADOPTIONS
        arrivals = [
            self.reader.read(r["record"], r["partition"], r["id"].decode(), r["version"])
            for r in rows
        ]
        await self._place_foreign(turn, arrivals)
        overtaken = await self._overtaken(turn, rows)
        refusals, placed = [], []
        for row, arrival in zip(rows, arrivals, strict=True):
            entry = arrival.entry
            stored = Entry.of(row)
            entry.seq, entry.revision, entry.forced = stored.seq, stored.revision, stored.forced
            entry.admitted_at, entry.trace = stored.admitted_at, stored.trace
            entry.take_counts(stored)
            self.backlog.remove(entry.ident)  # from its place before a replay, if it is still there
            if refusal := arrival.refusal or (entry.ident in overtaken and _OVERTAKEN):
                refusals.append(conclude(entry, refusal))
                continue
            if turn.home(entry) == entry.partition:
                entry.seq = next(turn.numbers)
            self.route(turn, entry)
            placed.append(entry)
        if placed:
            changes = [(e.ident, e.partition, e.seq, e.state, *_identity(e)) for e in placed]
            await turn.db.execute(sql.readmit_if_incoming, *zip(*changes, strict=True))
        if refusals:
            turn.ended += await self.recorder.store(turn.db, refusals, turn.records, turn.notices)

    async def _overtaken(self, turn: Turn, rows: list[Row]) -> set[bytes]:
        if not (replays := [row["ident"] for row in rows if row["revision"]]):
            return set()
        return {row[0] for row in await turn.db.fetch(self.ledger.sql.overtaken_replays, replays)}

    def route(self, turn: Turn, entry: Entry) -> None:
        home = turn.home(entry)
        if home == entry.partition:
            entry.state = "waiting"
            self.paging.admit(entry, turn.owned[home])
            turn.queued.append(entry)
        else:
            entry.partition = home
            self.has_incoming |= home in turn.owned

    async def _place_foreign(self, turn: Turn, arrivals: list[Arrival]) -> None:
        if foreign := [arrival for arrival in arrivals if arrival.foreign]:
            rows = await turn.db.fetch(self.ledger.sql.tools_of, self.toolset)
            self.reader.place(foreign, (row["spec"] for row in rows))

    async def insert(
        self, db: Db, entries: dict[Entry, Ending | None], batches: list[Batch]
    ) -> set[Entry]:
        """Give those whose id was not known. The batches' offsets move on with them."""
        # In one order, so that two workers that insert the same ids don't deadlock.
        rows = sorted(self.row(*each) for each in entries.items())
        # With only resends the offsets must still move, so each column gets an empty array.
        arrays = columns(rows) or [()] * ROW_COLUMNS
        inserted = await db.fetch(
            self.ledger.sql.admit_if_new, self.toolset, self.worker, *arrays, *_offsets(batches)
        )
        idents = {row[0] for row in inserted}
        return {entry for entry in entries if entry.ident in idents}

    def row(self, entry: Entry, ending: Ending | None) -> tuple[Any, ...]:
        assert entry.call
        return (
            entry.ident,
            entry.partition,
            entry.seq,
            ending.state if ending else entry.state,
            *_identity(entry),
            entry.token,
            entry.attempts,
            entry.call.id.encode(),
            encoded(entry.tenant),
            encoded(entry.principal),
            encoded(entry.call.run_id),
            entry.record,
            ending.doubtful if ending else False,
            ending and self.recorder.result(ending),
            ending and ending.code,
            ending and ending.applied,
            entry.trace,
        )

    async def _answer(self, turn: Turn, resends: list[Entry]) -> None:
        """Give each resend the stored outcome, or note its sender for the one that is to come."""
        sql, replies = self.ledger.sql, self.recorder.replies
        resends = [entry for entry in resends if entry.tool != UNREADABLE]
        rows = await turn.db.fetch(sql.lock_for_resend, [entry.ident for entry in resends])
        stored = {row["ident"]: row for row in rows}
        requests = {}
        if awaiting := [row["ident"] for row in rows if row["state"] == "awaiting"]:
            requests = {
                row[0]: row[1] for row in await turn.db.fetch(sql.approval_notices, awaiting)
            }
        senders = []
        for entry in resends:
            call, row = entry.sent(), stored.get(entry.ident)
            if row is None:
                raise ConnectionAbortedError("an id was pruned while it was sent again")
            # A model's repeat comes under the first call's id, however it spells the arguments.
            repeats = call.model_turn and entry.action is not None and entry.action == row["action"]
            if row["record"] != entry.record and not repeats:
                first = answerable(row["record"])
                if not first or not same_call(first, call):
                    turn.records.append(replies.conflict(entry))
                    continue
            sender = replies.sender(call)
            if row["result"]:
                turn.records.append(sender.record(call.id, row["result"]))
            elif entry.ident in requests:
                turn.records.append(replies.notice_to(sender, call.id, requests[entry.ident]))
            if row["state"] != "done":
                senders.append((entry.ident, *sender))
        if senders:
            await turn.db.execute(sql.add_senders, *zip(*senders, strict=True))


def _offsets(batches: list[Batch]) -> Iterable[tuple[int, ...]]:
    rows: dict[int, tuple[int, int, int, int]] = {}
    for batch in batches:
        number = batch.owned.number
        lost = batch.lost + (rows[number][3] if number in rows else 0)
        rows[number] = number, batch.next_offset, batch.appended_ms, lost
    return zip(*rows.values(), strict=True) if rows else [()] * 4


def _identity(entry: Entry) -> tuple[Any, ...]:
    """The columns that come of reading the record."""
    deadline = entry.sent().deadline
    key, action = encoded(entry.key), entry.action if entry.writes else None
    return entry.tool, entry.version, entry.effect, key, action, deadline and deadline.timestamp()
