"""A turn that admits or ends a single call, as one statement that commits by itself.

The statement does nothing if it meets anything unusual. Memory is then put right, and an ordinary
turn does the work.
"""

from dataclasses import dataclass

from ..infra.ledger import Ledger
from ..infra.ledger.session import Session
from .admission import Admission, Batch
from .attempts import Finished
from .backlog import Backlog
from .claims import Claims
from .publisher import DUE_SECONDS, Parcel
from .recorder import Recorder
from .slots import Slots
from .turn import Turn


@dataclass(kw_only=True)
class Solo:
    """For when no call but the one that comes or goes can start."""

    ledger: Ledger
    toolset: str
    worker: int
    backlog: Backlog
    admission: Admission
    claims: Claims
    slots: Slots
    recorder: Recorder

    async def admit(self, session: Session, turn: Turn, batch: Batch) -> bool:
        arrival, *others = batch.arrivals
        entry, owned = arrival.entry, batch.owned
        if (
            others
            or batch.lost
            or arrival.refusal
            or arrival.foreign
            or arrival.forgotten
            or arrival.is_from_model
            or turn.owned.get(owned.number) is not owned
            or turn.home(entry) != owned.number
            or entry.ident in self.backlog.entries
        ):
            return False
        entry.seq = next(turn.numbers)
        self.admission.route(turn, entry)
        self.claims.pick_unlimited(turn)
        assert turn.claims.keys() <= {entry}
        row = self.admission.row(entry, None)
        place = owned.epoch, batch.next_offset, batch.appended_ms
        query = self.ledger.sql.admit_one
        if await session.commit_one(query, self.toolset, self.worker, *row, *place):
            return True
        self.claims.unpick(turn, entry)
        self.backlog.remove(entry.ident)
        entry.state, entry.token, entry.attempts = "incoming", 0, 0
        turn.queued.clear()
        return False

    async def end(self, session: Session, turn: Turn, finished: Finished) -> bool:
        """Store an outcome that needs no other row, and claim a call for which it makes way."""
        ending, entry = finished.ending, finished.ending.entry
        known = self.backlog.entries.get(entry.ident)
        if (
            ending.state != "done"
            or ending.events
            or ending.approved
            or finished.stored
            or finished.grant.buckets
            or not known
            or known.token != ending.token
        ):
            return False
        row = self.recorder.row(ending)
        (record,) = self.recorder.answers(ending, ())
        finished.free_slot(self.slots)
        self.backlog.remove(entry.ident)
        self.claims.pick_unlimited(turn, most=1)
        heir = next(iter(turn.claims), None)
        claim: tuple[bytes | None, int, bool, int] = None, 0, False, 0
        if heir:
            claim = heir.ident, heir.token, heir.record is None, turn.owned[heir.partition].epoch
        values = *row, self.toolset, self.worker, *claim, DUE_SECONDS, *record[:4]
        stored = await session.commit_one(self.ledger.sql.end_one, *values)
        if heir and stored and stored["claimed"]:
            heir.record = heir.record or stored["record"]
        elif heir:
            self.claims.unpick(turn, heir)
            self.backlog.reload(heir.lane, heir.partition)
        if not stored:
            self.backlog.reload(entry.lane, entry.partition)
            return False
        turn.ended.append(ending)
        turn.records.append(record)
        turn.parcels.append(Parcel(stored["parcel"], [record]))
        return True
