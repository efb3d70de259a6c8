"""Sending a run's calls, and saving what is heard of them."""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from opentelemetry.trace import Span

from ...contracts.messages import Call, CatalogEntry, Notice, Result
from ..pending import NotSent, Pending, StillPending
from ..repeats import GIVE_UP_SECONDS, Followed, give_up, send_receipts
from ..spans import sent_under
from .journal import Journal
from .options import Options, awaited
from .records import Heard, Sent
from .run import Stop, turn_id
from .spans import end_call, start_call
from .state import State, Try

DEFERRED_SECONDS = 10  # to wait for a completion, since many come at once


class Dispatch:
    def __init__(
        self,
        options: Options,
        journal: Journal,
        emit: Callable[[Call | Notice | Result], object],
        budget: asyncio.Timeout,
    ) -> None:
        self._options, self._journal, self._emit, self._budget = options, journal, emit, budget
        self._listeners: list[asyncio.Task[None]] = []
        self._news = asyncio.Event()
        self._results: list[Result] = []  # heard, and not saved yet
        self._followed: dict[str, Followed] = {}  # by the id that the run gave the call
        self._asks: dict[str, Notice] = {}  # likewise: a repeat's notice has the earlier id
        self._deferrals: dict[str, tuple[Notice, float]] = {}  # likewise, and until when to wait
        self._decided: dict[str, bool] = {}
        self._forgotten_at: dict[str, datetime] = {}  # of the writes that are sent again
        self._spans: dict[str, Span] = {}  # of the calls that have no result yet

    def close(self) -> None:
        while self._spans:
            end_call(self._spans.popitem()[1], None)
        for task in self._listeners:
            task.cancel()

    @property
    def awaiting(self) -> list[Notice]:
        tries = self._journal.state.tries
        return [
            notice
            for id, notice in self._asks.items()
            if tries[id].is_pending and not self._decided.get(notice.id)
        ]

    @property
    def deferred(self) -> list[Notice]:
        tries = self._journal.state.tries
        return [notice for id, (notice, _) in self._deferrals.items() if tries[id].is_pending]

    async def run(self, wave: list[Try]) -> None:
        """Return when each call has a result, or the wait is over."""
        if resent := [each for each in wave if each.sent_at and each.is_write]:
            catalog = await self._options.client.tools()
            self._forgotten_at |= {each.call.id: remembered_until(each, catalog) for each in resent}
        state = self._journal.state
        calls = [sendable(each, state, self._forgotten_at.get(each.call.id)) for each in wave]
        if new := tuple(each.call.id for each in wave if not each.sent_at):
            await self._journal.add(Sent(ids=new, at=datetime.now(UTC)))
        for call in calls:
            self._emit(call)
        self._spans |= {call.id: start_call(call) for call in calls if call.id not in self._spans}
        with sent_under(self._spans):
            pendings = await self._submit(calls, new)
        by_id = {call.id: call for call in calls}
        for pending in pendings:
            followed = Followed(self._options.client, by_id[pending.id], self._notice)
            followed.pending, self._followed[pending.id] = pending, followed
            self._listeners.append(asyncio.create_task(self._listen(pending.id, followed)))
        await self._wait(wave)
        if self.awaiting:
            raise Stop("awaiting_approval", "A person must decide before the run can go on.")
        if self.deferred:
            raise Stop("deferred", "A call has started, and its result is to come. Resume then.")
        if late := tuple(each.call.id for each in wave if each.is_pending):
            if self._journal.state.parked.intersection(late):
                raise Stop(
                    "failed", "No worker said what became of a call that waited. Resume later."
                )
            left = [self._followed[id].call for id in late if id in self._followed]
            await asyncio.wait([give_up(self._options.client, left)], timeout=GIVE_UP_SECONDS)
            await self._journal.add(Heard(unanswered=late))

    async def _submit(self, calls: list[Call], new: tuple[str, ...]) -> list[Pending]:
        """A call that can't be sent is answered here, and the others go without it."""
        while True:
            try:
                return await self._options.client.submit_many(calls, on_notice=self._notice)
            except NotSent as refusal:
                calls = [call for call in calls if call.id != refusal.id]
                if refusal.id in new and refusal.result.applied:
                    refusal.result.applied = "no"
                self._hear(refusal.result)

    async def save(self) -> None:
        """Save the results that have come, also those for which the run no longer waits."""
        heard = self._results[:]
        stops = [(result, self._objection(result)) for result in heard]
        results = tuple(result for result, stop in stops if not stop)
        await self._acknowledge(results)  # if the run's time ends here, they are still to be saved
        del self._results[: len(heard)]
        if results:
            await self._journal.add(Heard(results=results))
        for result in results:
            self._emit(result)
        for _, stop in stops:
            if stop:
                raise stop

    async def _acknowledge(self, results: tuple[Result, ...]) -> None:
        """The model is never told a result that came after the run stopped waiting for it."""
        tries = self._journal.state.tries
        answered = [
            (self._followed[result.id].call, result)
            for result in results
            if result.id in self._followed and not tries[result.id].unanswered
        ]
        await send_receipts(self._options.client, answered)

    def _objection(self, result: Result) -> Stop | None:
        """Why this says nothing of what the first send did, if so."""
        if not (forgotten_at := self._forgotten_at.get(result.id)):
            return None
        if result.toolset is None and result.error and result.error.code == "unknown_tool":
            return Stop("failed", f"No worker offers {result.tool} now. Start one, and resume.")
        if result.finished_at >= forgotten_at and result.error and result.error.code == "expired":
            return _forgotten(result.id)
        return None

    async def _wait(self, wave: list[Try]) -> None:
        clock = asyncio.get_running_loop().time
        until = clock() + self._options.wait
        while True:
            self._news.clear()
            await self.save()
            if notice := next((n for n in self.awaiting if n.id not in self._decided), None):
                await self._decide(notice)
                until = clock() + self._options.wait
                continue
            parked = {self._own_id(notice) for notice in self.awaiting}
            left = [each.call.id for each in wave if not (each.result or each.call.id in parked)]
            ends = [self._deferrals[id][1] if id in self._deferrals else until for id in left]
            if clock() >= (wake_at := min(until, max(ends, default=0))):
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(wake_at):
                    await self._news.wait()

    async def _decide(self, notice: Notice) -> None:
        decided, due = False, self._budget.when()
        if self._options.decide and due and not self._budget.expired():
            clock = asyncio.get_running_loop().time
            left = due - clock()
            self._budget.reschedule(None)
            decided = await awaited(self._options.decide(notice)) is not False
            self._budget.reschedule(clock() + left)
        self._decided[notice.id] = decided

    def _notice(self, notice: Notice) -> None:
        if notice.kind == "awaiting_approval":
            if (id := self._own_id(notice)) in self._asks:
                return
            self._asks[id] = notice
            self._news.set()
        elif notice.kind == "deferred":
            until = asyncio.get_running_loop().time() + DEFERRED_SECONDS
            self._deferrals[self._own_id(notice)] = notice, until
            self._news.set()
        self._emit(notice)

    def _own_id(self, notice: Notice) -> str:
        following = (id for id, each in self._followed.items() if each.call.id == notice.id)
        return next(following, notice.id)

    async def _listen(self, id: str, followed: Followed) -> None:
        with contextlib.suppress(StillPending):  # the client has closed
            result = await followed.result()
            if result.id != id:
                result = result.model_copy(update={"id": id, "duplicate_of": result.id})
            self._hear(result)

    def _hear(self, result: Result) -> None:
        if span := self._spans.pop(result.id, None):
            end_call(span, result)
        self._results.append(result)
        self._news.set()


def sendable(made: Try, state: State, forgotten_at: datetime | None) -> Call:
    """`forgotten_at` becomes the deadline: a resend could lie in Kafka until then."""
    turn = turn_id(state.start.run_id, made.turn) if made.is_write else None
    update = {"principal": state.principal, "deadline": forgotten_at, "model_turn": turn}
    return made.call.model_copy(update=update)


def remembered_until(made: Try, catalog: list[CatalogEntry]) -> datetime:
    """Raises Stop if sending the write again is not safe now."""
    assert made.entry is not None
    assert made.sent_at is not None
    entries = [made.entry, *(entry for entry in catalog if entry.name == made.entry.name)]
    until = made.sent_at + timedelta(seconds=min(entry.id_memory_seconds for entry in entries))
    if datetime.now(UTC) >= until or len({entry.toolset for entry in entries}) > 1:
        raise _forgotten(made.call.id)
    return until


def _forgotten(id: str) -> Stop:
    return Stop(
        "escalated",
        f"The id of the write {id} may be forgotten, with time or because its tool has moved, and "
        "sending it again could repeat it. A person must check whether it took effect.",
        final=True,
    )
