"""Starting, resuming and continuing runs."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping
from functools import cached_property
from typing import Any, TypeVar

from ...contracts.arguments.problems import InvalidArguments
from ...contracts.messages import Notice, Principal, ToolSpec
from ...infra.errors import ToolrailError, Unreachable
from ..outgoing import make_call
from ..providers.provider import Provider
from .builtins import FINAL_ANSWER, PAGER, final_answer_spec, read_final_answer
from .events import Event, Events
from .journal import Journal
from .loop import Live, Loop
from .model import Model
from .offer import offered, relevant
from .options import Options, awaited
from .records import Started, Stopped
from .run import Run
from .saved import prune_if_due
from .serving import Server
from .spans import describe_run, run_span
from .state import State
from .stores import ListedStore, RunBusy

Who = Principal | Mapping[str, Any] | None
T = TypeVar("T")

FOLLOW_SECONDS = 0.5  # between looks at a run that is being advanced elsewhere


class Agent(Options):
    """Lets a model call the tools of the catalog. One agent serves any number of runs at once."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self._model, self._builtins  # a mistake in either shows now

    @cached_property
    def _model(self) -> Model:
        return Provider(self.model) if isinstance(self.model, str) else self.model

    @cached_property
    def _builtins(self) -> tuple[ToolSpec, ...]:
        return (PAGER, final_answer_spec(self.output)) if self.output else (PAGER,)

    async def run(
        self,
        prompt: str | None = None,
        *,
        principal: Who = None,
        run_id: str | None = None,
        after: str | None = None,
    ) -> Run:
        """Serve one request, or go on with the saved run that has this id.

        `after` is the id of an earlier run, whose conversation this one continues. A spent budget,
        or a failure of the model or Kafka, is a status.
        """
        journal, who = self._journal(prompt, principal, run_id)
        return await self._run(journal, prompt, who, after, None)

    async def stream(
        self,
        prompt: str | None = None,
        *,
        principal: Who = None,
        run_id: str | None = None,
        after: str | None = None,
    ) -> AsyncGenerator[Live | Run, None]:
        """Like `run`, but yield text, calls, notices and results as they come, then the Run."""
        journal, who = self._journal(prompt, principal, run_id)

        async def run(emit: Callable[[Live | Run], object]) -> None:
            emit(await self._run(journal, prompt, who, after, emit))

        async with contextlib.aclosing(_emitted(run)) as stream:
            async for each in stream:
                yield each

    async def events(
        self,
        prompt: str | None = None,
        *,
        principal: Who = None,
        run_id: str,
        after: str | None = None,
        last: int | str | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Like `stream`, for a browser. `last` is the number of the last event that it has."""
        journal, who = self._journal(prompt, principal, run_id)
        events = Events(int(last or 0))

        async def run(emit: Callable[[Event], object]) -> None:
            def catch_up() -> None:
                for record in journal.records[events.records :]:
                    for event in events.of_record(record, journal.state):
                        emit(event)

            def tell(live: Live) -> None:
                if isinstance(live, Notice):
                    emit(events.of_notice(live))
                for event in events.of_text(live) if isinstance(live, str) else ():
                    emit(event)

            journal.on_record = catch_up
            while True:
                if await journal.load():
                    self._check_resumable(journal.state, prompt, who)
                    catch_up()
                try:
                    ended = await self._run(journal, prompt, who, after, tell)
                    break
                except RunBusy:
                    await asyncio.sleep(FOLLOW_SECONDS)
            catch_up()
            if not journal.records:  # Kafka failed before anything was saved
                data = {"status": ended.status, "reason": ended.reason}
                emit(Event("stopped", 0, data | {"awaiting": [], "deferred": []}))

        async with contextlib.aclosing(_emitted(run)) as stream:
            async for event in stream:
                yield event

    async def serve(
        self,
        *,
        on_run: Callable[[Run], object] | None = None,
        principal: Callable[[Principal | None], Who | Awaitable[Who]] | None = None,
    ) -> None:
        """Resume each saved run of this agent when what it waits for has come, until cancelled.

        `on_run` gets each run as it returns. `principal` turns the saved one into that of now.
        """
        if not isinstance(self.store, ListedStore):
            raise TypeError("serve needs a store with names(), touch(name) and delete(name)")

        async def resume(start: Started) -> None:
            who = await awaited(principal(start.principal)) if principal else start.principal
            run = await self.run(run_id=start.run_id, principal=who)
            if on_run:
                await awaited(on_run(run))

        await Server(self, self.store, resume).run()

    def _journal(
        self, prompt: str | None, who: Who, run_id: str | None
    ) -> tuple[Journal, Principal | None]:
        if run_id == "":
            raise ValueError("run_id is empty. Give each request its own, or leave it out.")
        if prompt is None and run_id is None:
            raise ValueError("Give a prompt, or the run_id of a saved run.")
        sample, run_id = make_call({"tool": "-", "principal": who}), run_id or str(uuid.uuid4())
        return Journal(self.store, self.client.namespace, sample.tenant, run_id), sample.principal

    async def _run(
        self,
        journal: Journal,
        prompt: str | None,
        principal: Principal | None,
        after: str | None,
        emit: Callable[[Live], object] | None,
    ) -> Run:
        with run_span(self._model, journal.run_id) as span:
            run = await self._advance(journal, prompt, principal, after, emit)
            describe_run(span, run)
        if self.keep_seconds and isinstance(self.store, ListedStore):
            await prune_if_due(self.store, self.client.namespace, self.keep_seconds)
        return run

    async def _advance(
        self,
        journal: Journal,
        prompt: str | None,
        principal: Principal | None,
        after: str | None,
        emit: Callable[[Live], object] | None,
    ) -> Run:
        run_id = journal.run_id
        async with self.store.lock(journal.name):
            if await journal.load():
                self._check_resumable(journal.state, prompt, principal)
                journal.state.principal = principal  # their roles may have changed
                earlier = [] if journal.state.is_over else await journal.earlier()
            elif prompt is None:
                raise ToolrailError(f"No run {run_id!r} is saved for this tenant.")
            else:
                try:
                    earlier = await self._start(journal, prompt, principal, after)
                except Unreachable as error:
                    return Run(run_id=run_id, status="failed", reason=str(error))
            if not journal.state.is_over:
                await Loop(self, self._model, journal, earlier, emit).advance()
            await self._keep([journal.of(each.start.run_id) for each in earlier])
        return self._finished(journal.state.run())

    async def _keep(self, earlier: list[Journal]) -> None:
        """A conversation's runs are kept for as long as its last."""
        if isinstance(self.store, ListedStore):
            with contextlib.suppress(ToolrailError):  # the run's own outcome matters more
                for each in earlier:
                    await self.store.touch(each.name)

    async def _start(
        self, journal: Journal, prompt: str, principal: Principal | None, after: str | None
    ) -> list[State]:
        """Save the run's first record, and give the runs that it continues."""
        earlier: list[State] = []
        if after is not None:
            last = journal.of(after)
            if not await last.load():
                raise ToolrailError(f"No run {after!r} is saved for this tenant.")
            _check_owner(last.state, principal)
            earlier = [*await last.earlier(), last.state]
        # A request such as "Yes, do it" names nothing.
        request = " ".join([prompt, *(state.start.prompt for state in earlier[::-1])])
        tools = offered(await self.client.tools(), self.tools)
        if most := self._most_tools():
            forced = [tool for tool in tools if tool.name == self.tool_choice]
            others = [tool for tool in tools if tool not in forced]
            tools = forced + relevant(others, request, most - len(forced))
        names, own = {tool.name for tool in tools}, {spec.name for spec in self._builtins}
        if names & own:
            raise ToolrailError(f"The loop has its own tool {min(names & own)}. Rename yours.")
        if self.tool_choice not in {"auto", "none", "required", *names, *own}:
            raise ToolrailError(f"tool_choice is {self.tool_choice!r}, which is no offered tool.")
        if after is not None:
            earlier[-1] = await self._end(journal.of(after), journal.run_id)
        start = Started(
            run_id=journal.run_id,
            prompt=prompt,
            principal=principal,
            instructions=self.instructions,
            tools=tuple(tools),
            builtins=self._builtins,
            after=after,
            agent=self.name,
            is_checked=self.check is not None,
        )
        await journal.add(start)
        return earlier

    def _most_tools(self) -> int | None:
        limits = [self.max_tools] if self.max_tools else []
        if isinstance(self._model, Provider) and self._model.max_tools:
            limits.append(self._model.max_tools - len(self._builtins))
        return min(limits, default=None)

    async def _end(self, earlier: Journal, successor: str) -> State:
        """If both went on, both might make one write."""
        async with self.store.lock(earlier.name):
            await earlier.load()
            if not earlier.state.is_over:
                run = earlier.state.run()
                status = "failed" if run.status in ("awaiting_approval", "deferred") else run.status
                reason = f"It was unfinished when run {successor!r} continued its conversation."
                await earlier.add(Stopped(status=status, reason=reason, final=True, awaiting=()))
        return earlier.state

    def _check_resumable(self, state: State, prompt: str | None, who: Principal | None) -> None:
        _check_owner(state, who)
        name = f"Run {state.start.run_id!r}"
        if prompt not in (None, state.start.prompt):
            raise ToolrailError(f"{name} has another prompt. A new request needs a new run id.")
        if any(spec.name == FINAL_ANSWER for spec in state.start.builtins) != bool(self.output):
            raise ToolrailError(f"{name} was started by an agent with another output=.")

    def _finished(self, run: Run) -> Run:
        if self.output and run.status == "done":
            try:
                run.output = read_final_answer(self.output, run.steps[-1].turn.calls[0].arguments)
            except InvalidArguments as error:
                raise ToolrailError(f"The saved answer no longer fits output=. {error}") from None
        return run


def _check_owner(state: State, principal: Principal | None) -> None:
    owner = state.start.principal
    if (owner.id if owner else None) != (principal.id if principal else None):
        raise ToolrailError(f"Run {state.start.run_id!r} belongs to another principal.")


async def _emitted(
    work: Callable[[Callable[[T], object]], Coroutine[Any, Any, None]],
) -> AsyncGenerator[T, None]:
    """What the work emits. Closing this cancels it."""
    queue = asyncio.Queue[T | None]()
    task = asyncio.create_task(work(queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (each := await queue.get()) is not None:
            yield each
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
