"""Hands results and notices to the calls that wait for them."""

import itertools
import logging
import re
import secrets
import weakref
from collections.abc import Iterator
from functools import partial

from aiokafka import ConsumerRecord
from pydantic import ValidationError

from ..contracts.messages import AFTER_MISSING, INFORMED, Notice, Result
from ..infra.kafka.tail import Tail
from .incoming import Message, loose_fields, salvage, unreadable
from .pending import Pending
from .unanswered import Unanswered

log = logging.getLogger("toolrail")


class Inbox:
    def __init__(self, unanswered: Unanswered) -> None:
        self._unanswered = unanswered  # it hears of every result, whether or not anyone waits
        self._name = secrets.token_hex(8)
        self._sends = itertools.count()
        # Weak, so that a call whose sender does not wait for it costs no memory.
        self._waiting: dict[str, weakref.ref[Pending]] = {}
        self._watched: set[Pending] = set()  # kept for their on_notice, until they are answered

    def expect(self, pending: Pending) -> str:
        """Give the reply token for one send. Two sends of an id can have different answers."""
        token = f"{self._name}-{next(self._sends)}"
        self._waiting[token] = weakref.ref(pending, partial(self._waiting.pop, token))
        if pending._on_notice:
            self._watched.add(pending)
            pending._when_settled(lambda: self._watched.discard(pending))
        return token

    async def read_results(self, tail: Tail) -> None:
        async for records in tail:
            for token, result in self._mine(records, Result):
                error = result and result.error
                missed_one = error and error.code == AFTER_MISSING and error.source == "toolrail"
                self._unanswered.answered(token, missed_one=bool(missed_one))
                if not (pending := self._find(token)):
                    if result and result.status == "rejected" and error:  # or nobody would know
                        log.error("call %r was rejected: %s", result.id, error.message)
                    continue
                result = result or unreadable(pending.id, pending._tool)
                if result.informed is not None and not pending._informed:
                    _tell(pending, _informed(result))  # a quick call's result outruns its notice
                pending._settle(result)

    async def read_notices(self, tail: Tail) -> None:
        """One that can't be read may be lost, since its call's result is still to come."""
        async for records in tail:
            for token, notice in self._mine(records, Notice):
                if notice and (pending := self._find(token)):
                    _tell(pending, notice)

    def close(self) -> None:
        for token in self._waiting.copy():
            if pending := self._find(token):
                pending._settle(None)

    def _find(self, token: str) -> Pending | None:
        reference = self._waiting.get(token)
        return reference() if reference else None

    def _mine(
        self, records: list[ConsumerRecord], model: type[Message]
    ) -> Iterator[tuple[str, Message | None]]:
        """Each with its token. None is a message of which nothing can be trusted."""
        name, validate = self._name.encode(), model.__pydantic_validator__.validate_json
        for record in records:
            if name not in (record.value or b""):  # other clients share the partition
                continue
            try:
                message = validate(record.value)
            except ValidationError:
                log.warning("a record in %s can't be read whole", record.topic)
                yield self._salvaged(record.value, model)
                continue
            if (reply := message.reply) and reply.token:
                yield reply.token, message

    def _salvaged(self, record: bytes, model: type[Message]) -> tuple[str, Message | None]:
        match fields := loose_fields(record):
            case {"reply": {"token": str(token)}}:
                pass
            case _:  # a worker writes the token last
                token = ["", *re.findall(rf"{self._name}-\d+", record.decode("latin-1"))][-1]
        return token, salvage(model, fields) if fields else None


def _tell(pending: Pending, notice: Notice) -> None:
    if pending._on_notice and not pending._is_settled:
        pending._informed |= notice.kind == "informed"
        try:
            pending._on_notice(notice)
        except Exception:
            log.exception("on_notice failed for call %r", pending.id)


def _informed(result: Result) -> Notice:
    return Notice(
        **vars(result),
        kind="informed",
        autonomy="inform",
        preview=result.informed,
        message=INFORMED,
        attempt=result.attempts,
        at=result.finished_at,
    )
