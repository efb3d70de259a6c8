"""All that one worker publishes."""

import asyncio
from collections.abc import Callable
from uuid import UUID

from ...contracts.results import encode, unicode
from ...contracts.tokens import without_tokens
from ...infra.kafka.connection import Connection
from ...infra.kafka.names import Names
from ...infra.ledger import Ledger
from ...infra.ledger.keyring import Keyring
from ..core.call import OpenCall
from ..core.protocol import Effects
from .delivery import Delivery
from .marks import MarkWriter
from .messages import Messages
from .outbox import Outbox
from .redaction import Redaction
from .resends import Resends


class Publisher:
    def __init__(
        self,
        ledger: Ledger,
        kafka: Connection,
        toolset: str,
        worker: int,
        redaction: Redaction,
        keys: Keyring,
        on_decision: Callable[[], None],
    ) -> None:
        names = Names(ledger.namespace)
        delivery = Delivery(kafka, names)
        self._redaction = redaction
        self.messages = Messages(names, toolset, redaction)
        self.outbox = Outbox(ledger, delivery, on_decision)
        self.resends = Resends(ledger, delivery, keys)
        self.marks = MarkWriter(kafka, names.marks(toolset), worker)

    @property
    def is_idle(self) -> bool:
        return self.outbox.is_idle and self.resends.is_idle and self.marks.is_idle

    async def run(self) -> None:
        await asyncio.gather(self.outbox.run(), self.resends.run(), self.marks.run())

    def publish(self, effects: Effects, row: UUID | None, refusals_row: UUID | None) -> None:
        """Send what a batch has stored in these rows of the outbox, and the notices that follow."""
        if effects.mark:
            self.marks.write(effects.mark)
        if row:
            started = {call.lane for call, _ in effects.start}
            more_soon = all(change.call.lane in started for change in effects.stored)
            self.outbox.send_stored(row, effects.stored, more_soon=more_soon)
        self.outbox.send_stored(refusals_row, effects.refusals)
        notice = self.messages.notice
        notices = [notice(call, "throttled", call.attempts, why) for call, why in effects.throttled]
        notices += [
            notice(each.call, "retrying", each.attempts, f"{why} The call will be tried again.")
            for each in effects.stored
            if (why := each.retrying) and each.call.payload
        ]
        self.outbox.send(notices)

    def progress(self, call: OpenCall, done: float | None, total: float | None, said: str) -> bytes:
        """Tell the sender, and give the same as the ledger keeps it."""
        redactor = self._redaction.redactor(call) if said else None
        message = without_tokens(unicode(redactor.text(said) if redactor else said))
        self.notify(call, "progress", message, done=done, total=total)
        return encode({"done": done, "total": total, "message": message})

    def notify(self, call: OpenCall, kind: str, message: str, **more: object) -> None:
        self.outbox.send([self.messages.notice(call, kind, call.attempts, message, **more)])
