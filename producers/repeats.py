"""What every sender that faces a model does, so that a write which the model repeats acts once.

The sender gives each write its model's turn. A worker that finds an equal write of another turn,
whose final answer was never handed over, runs nothing and names that call. The sender then follows
that call instead, and sends a receipt when it hands over a final answer.
"""

import asyncio
import contextlib
import logging
import threading
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..contracts.messages import REPEATED, Call, Notice, Result
from ..infra.errors import Unreachable
from ..infra.retrying import retrying
from .client import Client
from .pending import NotSent, Pending
from .wording import awaits_operator

log = logging.getLogger("toolrail")

GIVE_UP_SECONDS = 1  # to wait for `give_up`: in an outage the model must still hear in time
_sending: set[asyncio.Task[None]] = set()


class Followed:
    """A model's call. If it turns out to be a repeat, `call` becomes the one that it repeats."""

    def __init__(self, client: Client, call: Call, on_notice: Callable[[Notice], object]) -> None:
        self._client, self.call, self._on_notice = client, call, on_notice
        self.pending: Pending | None = None

    async def send(self) -> None:
        """Try until Kafka has the call. Raises NotSent."""
        async for attempt in retrying(Unreachable, what=f"send call {self.call.id!r}", base=0.5):
            with attempt:
                sent = await self._client.submit_many([self.call], on_notice=self._on_notice)
        [self.pending] = sent

    async def result(self) -> Result:
        """Once it is sent. Raises StillPending if the client closes."""
        while True:
            assert self.pending
            result = await self.pending.result()
            if not (earlier := _repeated(result)):
                return result
            self.call = self.call.model_copy(update={"id": earlier})
            try:
                await self.send()
            except NotSent as refusal:
                return refusal.result

    def is_on(self, client: Client) -> bool:
        return client is self._client

    def close(self) -> None:
        """Or the client would keep it for as long as the call is open."""
        if self.pending:
            self.pending._settle(None)


def _repeated(result: Result) -> str | None:
    error = result.error
    is_repeat = error and error.code == REPEATED and error.source == "toolrail"
    return result.duplicate_of if is_repeat else None


def is_final(result: Result) -> bool:
    """Whether it tells the model what became of its write, so that a repeat is meant as new."""
    is_known = result.applied in ("yes", "no") and result.status != "rejected"
    return is_known and not awaits_operator(result)


def _receipt(call: Call, *, answered: bool) -> Call:
    return call.model_copy(update={"receipt": answered, "metadata": {}})


def cancel_of(call: Call) -> Call:
    """With its arguments, by which it finds the call's partition."""
    return call.model_copy(update={"cancel": True, "model_turn": None, "deadline": None})


async def send_receipts(client: Client, answered: Iterable[tuple[Call, Result]]) -> None:
    """Call this before the results are handed over, so that the next call comes after it."""
    receipts = [
        _receipt(call, answered=True)
        for call, result in answered
        if is_final(result) and result.reply  # with no reply, it is the client's own refusal
    ]
    if receipts:
        try:
            await client._submit_or_answer(receipts)
        except Unreachable as error:
            log.warning("a receipt may be lost, and an equal write taken for a repeat: %s", error)


def give_up(client: Client, calls: Sequence[Call], *, cancel: bool = False) -> asyncio.Task[None]:
    """Say that nobody waits for these any more, so that another run's equal write is a repeat."""
    records = [cancel_of(call) for call in calls if cancel]
    records += [_receipt(call, answered=False) for call in calls if call.model_turn]

    async def send() -> None:
        with contextlib.suppress(Unreachable, RuntimeError):  # or the client has closed
            await client._submit_or_answer(records)

    task = asyncio.create_task(send())  # so that a task which is being cancelled can say it too
    _sending.add(task)
    task.add_done_callback(_sending.discard)
    return task


@dataclass
class _Flight:
    turn: str = field(default_factory=lambda: uuid.uuid4().hex)
    calls: int = 0


@dataclass
class Member:
    """A call's part in its turn. Set `is_answered` once its final answer is handed over."""

    turn: str
    is_answered: bool = False


class Turns:
    """For a sender that sees no turns: calls that are in flight together are one turn.

    A call that ends without its final answer ends the turn, since the next may be its repeat.
    """

    def __init__(self) -> None:
        self._flights: dict[Hashable, _Flight] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def joined(self, subject: Hashable) -> Iterator[Member]:
        """`subject` must be the same for any two calls that could be equal."""
        with self._lock:
            flight = self._flights.setdefault(subject, _Flight())
            flight.calls += 1
        member = Member(flight.turn)
        try:
            yield member
        finally:
            with self._lock:
                flight.calls -= 1
                is_over = not (flight.calls and member.is_answered)
                if is_over and self._flights.get(subject) is flight:
                    del self._flights[subject]
