"""Sending a run's calls, and saving what is heard of them."""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from ...contracts.messages import Call, Notice, Result
from ..pending import Pending, StillPending
from .journal import Journal
from .options import Options, awaited
from .records import Heard, Sent
from .run import Stop
from .state import Try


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
        self._asks: dict[str, Notice] = {}
        self._decided: dict[str, bool] = {}
        self._resent: set[str] = set()

    def close(self) -> None:
        for task in self._listeners:
            task.cancel()

    @property
    def awaiting(self) -> list[Notice]:
        tries = self._journal.state.tries
        return [
            notice
            for id, notice in self._asks.items()
            if tries[id].is_pending and not self._decided.get(id)
        ]

    async def run(self, wave: list[Try]) -> None:
        """Return when each call has a result, or the wait is over."""
        self._resent.update(each.call.id for each in wave if each.sent_at)
        calls = [self._sendable(each) for each in wave]
        if new := tuple(each.call.id for each in wave if not each.sent_at):
            await self._journal.add(Sent(ids=new, at=datetime.now(UTC)))
        for call in calls:
            self._emit(call)
        for pending in await self._options.client.submit_many(calls, on_notice=self._notice):
            self._listeners.append(asyncio.create_task(self._listen(pending)))
        await self._wait(wave)
        if self.awaiting:
            raise Stop("awaiting_approval", "A person must decide before the run can go on.")
        if late := tuple(each.call.id for each in wave if each.is_pending):
            await self._journal.add(Heard(unanswered=late))

    async def save(self) -> None:
        """Save the results that have come, also those for which the run no longer waits."""
        heard, self._results = self._results, []
        stops = [(result, self._objection(result)) for result in heard]
        if results := tuple(result for result, stop in stops if not stop):
            await self._journal.add(Heard(results=results))
        for result in results:
            self._emit(result)
        for _, stop in stops:
            if stop:
                raise stop

    def _sendable(self, made: Try) -> Call:
        principal = self._journal.state.principal
        if not (forgotten_at := self._forgotten_at(made)):
            return made.call.model_copy(update={"principal": principal})
        if datetime.now(UTC) >= forgotten_at:
            raise _forgotten(made.call.id)
        # The resend could lie in Kafka until the id is forgotten.
        return made.call.model_copy(update={"principal": principal, "deadline": forgotten_at})

    def _forgotten_at(self, made: Try) -> datetime | None:
        if made.call.id in self._resent and made.is_write and made.entry and made.sent_at:
            return made.sent_at + timedelta(seconds=made.entry.id_memory_seconds)
        return None

    def _objection(self, result: Result) -> Stop | None:
        """Why this says nothing of what the call did, if so."""
        if result.status == "rejected":
            # If told of this, the model would try again, and might repeat that run's write.
            return Stop(
                "failed",
                f"An earlier run with this run id made another call as {result.id}. "
                "Check what that run did before you ask again with a new run id.",
                final=True,
            )
        if not (forgotten_at := self._forgotten_at(self._journal.state.tries[result.id])):
            return None
        if result.toolset is None:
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
            parked = {notice.id for notice in self.awaiting}
            if clock() >= until or all(e.result or e.call.id in parked for e in wave):
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(until):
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
            if notice.id in self._asks:
                return
            self._asks[notice.id] = notice
            self._news.set()
        self._emit(notice)

    async def _listen(self, pending: Pending) -> None:
        with contextlib.suppress(StillPending):  # the client has closed
            result = await pending.result()
            self._results.append(result)
            self._news.set()


def _forgotten(id: str) -> Stop:
    return Stop(
        "escalated",
        f"The write {id} was sent so long ago that its id may be forgotten, and sending it again "
        "could repeat it. A person must check whether it took effect.",
        final=True,
    )
