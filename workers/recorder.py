"""Storing endings in the ledger, with the records that must then be published."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from ..contracts.bounds import MAX_OUTPUT_BYTES
from ..infra.kafka.sending import Record
from ..infra.ledger import Db, Ledger
from ..infra.ledger.queries import columns
from .endings import Ending
from .outcomes import Awaiting
from .reader import UNREADABLE
from .replies import Replies, Sender
from .secrets import Secrets


class Recorder:
    def __init__(self, ledger: Ledger, replies: Replies, secrets: Secrets) -> None:
        self._sql = ledger.sql
        self._secrets = secrets
        self.replies = replies

    async def store(
        self, db: Db, endings: list[Ending], records: list[Record], notices: list[Record]
    ) -> set[Ending]:
        """Give the endings that took hold, and add what they publish to the two lists."""
        rows = await db.fetch(self._sql.end_if_unchanged, *columns(map(self.row, endings)))
        changed = {(row["ident"], row["token"]) for row in rows}
        stored = [each for each in endings if (each.entry.ident, each.token) in changed]
        senders: dict[bytes, list[Sender]] = {}
        if resent := [row["ident"] for row in rows if row["resent"]]:
            # A later statement than the update, so that it sees whoever held the row before.
            for ident, *sender in await db.fetch(self._sql.senders, resent):
                senders.setdefault(ident, []).append(Sender(*sender))
        events, requests, trusted = [], [], []
        for ending in stored:
            entry, others = ending.entry, senders.get(ending.entry.ident, ())
            if ending.status:
                records += self.answers(ending, others)
            elif ask := ending.awaiting:
                text, call = self._request(ending, ask), entry.sent()
                requests.append((entry.ident, ask.action, ask.autonomy, text))
                everyone = dict.fromkeys((self.replies.sender(call), *others))
                records += (self.replies.notice_to(each, call.id, text) for each in everyone)
            elif ending.retrying:
                message = f"{ending.retrying} The call will be tried again."
                notices.append(self.replies.notice(entry, "retrying", ending.attempts, message))
            if ending.approved and ending.status == "ok" and entry.who:
                trusted.append((entry.tool, entry.who))
            for kind, detail in ending.events:
                events.append((entry.ident, entry.revision, ending.attempts, kind, detail.encode()))
        sql = self._sql
        for query, added in (
            (sql.add_events, events),
            (sql.ask_approval, requests),
            (sql.raise_trust, trusted),
        ):
            if added:
                await db.execute(query, *zip(*added, strict=True))
        if len(stored) < len(endings):
            await self._keep_evidence(db, set(endings).difference(stored))
        return set(stored)

    def result(self, ending: Ending) -> bytes | None:
        """Every ending passes through here before any of it is stored or sent."""
        self._secrets.redact(ending)
        return self.replies.result(ending) if ending.status else None

    def answers(self, ending: Ending, others: Iterable[Sender]) -> list[Record]:
        """The result for each sender, and the dead letter if there is one."""
        records = []
        if ending.entry.tool != UNREADABLE:
            call, result = ending.entry.sent(), self.replies.result(ending)
            senders = dict.fromkeys((self.replies.sender(call), *others))
            records = [sender.record(call.id, result) for sender in senders]
        if ending.status == "dead":
            records.append(self.replies.dead_letter(ending, self._secrets.record(ending)))
        return records

    def _request(self, ending: Ending, ask: Awaiting) -> bytes:
        expires_at = datetime.now(UTC) + timedelta(seconds=ending.delay)
        deadline = ending.entry.sent().deadline
        who = "someone other than the caller" if ask.autonomy == "escalate" else "someone"
        return self.replies.notice_text(
            ending.entry,
            "awaiting_approval",
            ending.attempts,
            f"The call waits for {who} to approve it.",
            preview=ask.preview,
            autonomy=ask.autonomy,
            expires_at=min(expires_at, deadline or expires_at),
        )

    def row(self, ending: Ending) -> tuple[Any, ...]:
        output = ending.output
        return (
            ending.entry.ident,
            ending.was,
            ending.token,
            ending.state,
            ending.attempts,
            ending.failures,
            ending.crashes,
            ending.doubtful,
            None if ending.status else ending.delay,
            self.result(ending),
            output if output and len(output) > MAX_OUTPUT_BYTES else None,
            ending.code,
            ending.applied,
            ending.entry.action if ending.entry.writes else None,
        )

    async def _keep_evidence(self, db: Db, overtaken: Iterable[Ending]) -> None:
        late = [
            (each.entry.ident, each.entry.revision, each.attempts, each.result)
            for each in overtaken
            if each.witnessed and each.result and each.entry.writes
        ]
        if late:
            await db.execute(self._sql.add_late_results, *zip(*late, strict=True))
