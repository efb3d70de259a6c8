"""Answering the senders of ids that were known: with the stored result, or with a conflict.

This is apart from the batches, a page at a time, so that no flood of resends holds up a call.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...contracts.jsontext import printable
from ...contracts.messages import Call
from ...contracts.names import tool_name
from ...contracts.records import same_call
from ...contracts.results import encode, stored_result
from ...infra.kafka.names import Names
from ...infra.kafka.sending import Record
from ...infra.ledger import DB_ERRORS, Ledger, Row, decoded
from ..core.call import OpenCall, Payload, answerable
from .delivery import Delivery
from .messages import Messages
from .outbox import DUE_SECONDS, POLL_SECONDS
from .redaction import Redaction

PAGE_RESENDS = 500
PAGE_BYTES = 4 * 1024 * 1024
# Of one call's result, for all the senders that wait for it. The oldest ones get it with no output.
MAX_ANSWER_BYTES = 32 * 1024 * 1024


class _Answer(NamedTuple):
    record: Record | None  # what its sender gets now
    settled: tuple[Any, ...]  # for the query settle_resends


class Resends:
    def __init__(self, ledger: Ledger, delivery: Delivery) -> None:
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

        if call["state"] is None:
            yield from (answer(resend, None) for resend in resends)
            return
        messages = Messages(Names(self._ledger.namespace), call["toolset"], Redaction())
        first, id, bare = answerable(call["record"]), call["id"].decode(), None
        first_sender = first and messages.sender(first)
        for resend in resends:
            sent = answerable(resend["record"])
            assert sent
            if not resend["compared"] and not _is_same(call, first, resend, sent):
                yield answer(resend, messages.conflict(_intruder(resend, sent)))
                continue
            sender, record = messages.sender(sent), None
            if result := call["result"]:
                if resend["number"] <= (call["crowded_until"] or 0):
                    result = bare = bare or _without_output(result)
                record = sender.record(id, result)
            elif call["state"] == "awaiting":
                record = messages.notice_to(sender, id, call["request"])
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


def _is_same(call: Row, first: Call | None, resend: Row, sent: Call) -> bool:
    # A model's repeat comes under the first call's id, however it spells the arguments.
    if sent.model_turn and resend["fingerprint"] and resend["fingerprint"] == call["fingerprint"]:
        return True
    return bool(call["record"] == resend["record"] or (first and same_call(first, sent)))


def _intruder(resend: Row, sent: Call) -> OpenCall:
    return OpenCall(
        call_hash=resend["call_hash"],
        id=sent.id,
        partition=0,
        tool=printable(tool_name(sent.tool)),
        tenant=sent.tenant,
        effect=resend["effect"],
        key=decoded(resend["key"]),
        further_keys=tuple(key.decode() for key in resend["further_keys"] or ()),
        payload=Payload(resend["record"], sent),
    )


def _without_output(result: bytes) -> bytes:
    fields = stored_result(result)
    return encode(fields | {"output": None, "output_omitted": fields["status"] == "ok"})
