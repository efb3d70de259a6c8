"""Answering the senders of completions and of known ids: with the stored result, or a refusal.

This is apart from the batches, a page at a time, so that no flood of resends holds up a call.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...contracts.jsontext import printable
from ...contracts.messages import CONFLICT, Applied, Call, Error
from ...contracts.names import tool_name
from ...contracts.results import encode, stored_result
from ...contracts.sensitive.kept import for_senders
from ...contracts.tokens import BAD_TOKEN, NO_SUCH_TOKEN
from ...infra.kafka.names import Names
from ...infra.kafka.sending import Record
from ...infra.ledger import DB_ERRORS, Ledger, Row, decoded
from ...infra.ledger.keyring import Keyring
from ..core.call import OpenCall, Payload, answerable
from .delivery import Delivery
from .messages import Messages
from .outbox import DUE_SECONDS, POLL_SECONDS
from .redaction import Redaction

PAGE_RESENDS = 500
PAGE_BYTES = 4 * 1024 * 1024
# Of one call's result, for all the senders that wait for it. The oldest ones get it with no output.
MAX_ANSWER_BYTES = 32 * 1024 * 1024

_CONFLICT = Error(code="id_conflict", message=CONFLICT)
_BAD_TOKEN = Error(code=BAD_TOKEN, message=NO_SUCH_TOKEN)


class _Answer(NamedTuple):
    record: Record | None  # what its sender gets now
    settled: tuple[Any, ...]  # for the query settle_resends


class Resends:
    def __init__(self, ledger: Ledger, delivery: Delivery, keys: Keyring) -> None:
        self._keys = keys
        self._ledger = ledger
        self._delivery = delivery
        self._wanted = asyncio.Event()
        self._is_busy = False

    @property
    def is_idle(self) -> bool:
        return not (self._is_busy or self._wanted.is_set())

    def wake(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        while True:
            self._wanted.clear()
            self._is_busy = True
            with contextlib.suppress(*DB_ERRORS):  # the loop reports an outage
                while await self._answer_page():
                    pass
            self._is_busy = False
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._wanted.wait()

    async def _answer_page(self) -> bool:
        ledger, sql = self._ledger, self._ledger.sql
        taken = await ledger.fetch(sql.take_due_resends, DUE_SECONDS, PAGE_RESENDS, PAGE_BYTES)
        left = defaultdict[bytes, list[Row]](list)
        for resend in sorted(taken, key=lambda row: row["number"]):
            left[resend["call_hash"]].append(resend)
        while left:
            calls = await ledger.fetch(sql.resent_calls, list(left), PAGE_BYTES, MAX_ANSWER_BYTES)
            answers = (
                each for call in calls for each in self._answers(call, left.pop(call["call_hash"]))
            )
            settled: list[tuple[Any, ...]] = []
            for part in _in_parts(answers):
                records = [each.record for each in part if each.record]
                unsent = set(await self._delivery.send(records)) if records else set()
                settled += [each.settled for each in part if each.record not in unsent]
            if settled:  # the others come due again
                due_at = taken[0]["due_at"]
                await ledger.fetch(sql.settle_resends, due_at, *zip(*settled, strict=True))
        return bool(taken) and not self._delivery.is_failing

    def _answers(self, call: Row, resends: list[Row]) -> Iterator[_Answer]:
        def answer(resend: Row, record: Record | None, *, waits: bool = False) -> _Answer:
            state = call["state"] if waits else None
            return _Answer(record, (call["call_hash"], resend["digest"], call["revision"], state))

        if not call["is_resent"]:  # any more: the ledger was restored, and will read them again
            return
        messages = Messages(Names(self._ledger.namespace), call["toolset"], Redaction())
        sends = [(each, _read(each)) for each in resends]
        if call["state"] is None:
            for resend, sent in sends:
                refusal = messages.rejection(_about(resend, sent), _BAD_TOKEN, applied=None)
                yield answer(resend, refusal if sent.complete else None)
            return
        first, id, bare = answerable(call["record"]), call["id"].decode(), None
        first_sender = first and messages.sender(first)
        for resend, sent in sends:
            if ((first and first.digest) or sent.digest) and not self._keys.is_open:
                continue  # it comes due again, for a worker that has the key
            if not resend["compared"] and not _is_same(self._keys, call, first, resend, sent):
                applied: Applied | None = None if resend["effect"] == "read" else "no"
                intruder = _about(resend, sent)
                yield answer(resend, messages.rejection(intruder, _CONFLICT, applied=applied))
                continue
            # Whoever completes a call gets its `run_id` and `metadata`, to go on from there.
            echoed = (
                first.model_copy(update={"reply": sent.reply}) if first and sent.complete else sent
            )
            sender, record = messages.sender(echoed), None
            if result := call["result"] and for_senders(call["result"]):
                if resend["number"] <= (call["crowded_until"] or 0):
                    result = bare = bare or _without_output(result)
                record = sender.record(id, result)
            elif call["state"] == "awaiting":
                record = messages.notice_to(sender, id, call["request"])
            elif call["state"] == "deferred" and not call["is_completed"]:
                text = messages.deferral(_about(call, sent), call["attempts"], call["due_at"])
                record = messages.notice_to(sender, id, text)
            yield answer(resend, record, waits=call["state"] != "done" and sender != first_sender)


def _in_parts(answers: Iterable[_Answer]) -> Iterator[list[_Answer]]:
    part, size = [], 0
    for answer in answers:
        part.append(answer)
        size += len(answer.record.value or b"") if answer.record else 0
        if size > PAGE_BYTES:
            yield part
            part, size = [], 0
    yield part


def _is_same(keys: Keyring, call: Row, first: Call | None, resend: Row, sent: Call) -> bool:
    # A model's repeat comes under the first call's id, however it spells the arguments.
    if sent.model_turn and resend["fingerprint"] and resend["fingerprint"] == call["fingerprint"]:
        return True
    return bool(call["record"] == resend["record"] or (first and keys.same_call(first, sent)))


def _read(resend: Row) -> Call:
    sent = answerable(resend["record"])
    assert sent
    return sent


def _about(keyed: Row, sent: Call) -> OpenCall:
    """As much of a send as a message tells of it."""
    return OpenCall(
        call_hash=keyed["call_hash"],
        id=sent.id,
        partition=0,
        tool=printable(tool_name(sent.tool)),
        tenant=sent.tenant,
        key=decoded(keyed["key"]),
        further_keys=tuple(key.decode() for key in keyed["further_keys"] or ()),
        payload=Payload(b"", sent),
    )


def _without_output(result: bytes) -> bytes:
    fields = stored_result(result)
    return encode(fields | {"output": None, "output_omitted": fields["status"] == "ok"})
