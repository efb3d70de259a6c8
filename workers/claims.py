"""Choosing the calls that start, and counting their attempts in the ledger."""

from collections.abc import Collection

from ..infra.kafka.sending import Record
from ..infra.ledger import Ledger
from .backlog import Backlog
from .entry import Entry
from .gates import Gate
from .limits import MAX_GATES, Draw, Grant, Limits
from .replies import Replies
from .slots import Slots
from .turn import MAX_CLAIMS, Turn

_UNLIMITED = Grant()


class Claims:
    def __init__(
        self, ledger: Ledger, worker: int, backlog: Backlog, slots: Slots, limits: Limits
    ) -> None:
        self._ledger = ledger
        self._worker = worker
        self._backlog = backlog
        self._slots = slots
        self._limits = limits
        self.allowed = False  # while the lease holds
        self.paused: Collection[str] = ()

    def open_gates(self) -> list[Gate]:
        """The gates from which a call might start now."""
        if not self.allowed:
            return []
        gates = [
            gate
            for gate in self._backlog.gates.values()
            if gate.queue and not self._is_paused(gate) and self._limits.is_open(gate)
        ]
        # A suspect runs alone, so nothing else may start while it waits for the worker to empty.
        gates = [gate for gate in gates if gate.key.suspect] or gates
        return [gate for gate in gates if self._slots.has_room(gate)]

    def pick_unlimited(self, turn: Turn, most: int = MAX_CLAIMS) -> None:
        """Pick what needs no word from the ledger, so that it can be admitted as running."""
        self._pick(turn, [gate for gate in self.open_gates() if not gate.buckets], None, most)

    def unpick(self, turn: Turn, entry: Entry) -> None:
        if turn.claims.pop(entry, None):
            turn.unclaimed.pop(entry, None)
            self._slots.give_back(entry.tool)

    async def claim(self, turn: Turn) -> None:
        gates = self.open_gates()
        limited = [gate for gate in gates if gate.buckets][:MAX_GATES]
        draw = None
        if limited or self._limits.has_news:
            draw = await self._limits.draw(turn.db, limited)
        for gate in limited if draw and draw.levels and len(limited) == MAX_GATES else ():
            self._backlog.gates.move_to_end(gate.key)  # even if denied, or the rest would starve
        self._pick(turn, gates, draw, MAX_CLAIMS)
        if entries := list(turn.unclaimed):
            rows = await turn.db.fetch(
                self._ledger.sql.claim_if_waiting,
                self._worker,
                [entry.ident for entry in entries],
                [entry.token for entry in entries],
                [entry.record is None for entry in entries],
            )
            records = {row["ident"]: row["record"] for row in rows}
            for entry in entries:
                if entry.ident not in records:
                    self.unpick(turn, entry)
                    self._backlog.watched.add(entry.ident)
                elif entry.record is None:
                    entry.record = records[entry.ident]
        if draw:
            grants = {entry.token: grant for entry, grant in turn.claims.items()}
            await self._limits.save(turn.db, draw, grants)

    def notices(self, replies: Replies) -> list[Record]:
        """Tell the senders of calls that are held back, once each."""
        notices = []
        for gate in self._backlog.gates.values():
            if gate.unnoticed and (why := self._held_back_by(gate)):
                notices += [
                    replies.notice(entry, "throttled", entry.attempts, why)
                    for entry in gate.unnoticed
                    if entry.call
                ]
                gate.unnoticed.clear()
        return notices

    def _pick(self, turn: Turn, gates: list[Gate], draw: Draw | None, most: int) -> None:
        grant: Grant | None = None

        def may_pass(gate: Gate) -> bool:
            nonlocal grant
            if len(turn.claims) >= most or not self._slots.has_room(gate):
                return False
            grant = _UNLIMITED
            if gate.buckets:
                grant = draw.grant(gate) if draw else None
            if grant:
                self._slots.take(gate)
            return grant is not None

        for entry in self._backlog.pick(gates, may_pass):
            assert grant
            entry.state, entry.token = "running", next(turn.numbers)
            entry.attempts += 1
            turn.claims[entry] = grant
            turn.unclaimed[entry] = None

    def _is_paused(self, gate: Gate) -> bool:
        return "" in self.paused or gate.key.tool in self.paused

    def _held_back_by(self, gate: Gate) -> str | None:
        if self._is_paused(gate):
            return "The call waits, because an operator has paused its tool."
        for bucket in gate.buckets:
            if bucket in self._limits.throttling:
                return f"The call waits for the {bucket.name}."
        return None
