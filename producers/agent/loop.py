"""Ask the model, run its calls, tell it what happened, and ask again."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace

from ...contracts.bounds import MAX_MESSAGE_CHARS
from ...contracts.messages import Call, Notice, Result
from ...infra.errors import ToolrailError
from .budget import cost_of
from .builtins import FINAL_ANSWER
from .dispatch import Dispatch
from .journal import Journal
from .model import Model, Turn
from .offer import chosen
from .options import Options
from .prompter import Prompter
from .records import Asked, Heard, Stopped, Writing, decode, encode
from .run import Stop
from .screening import next_wave, refusal
from .spans import chat_span, describe_turn
from .state import Round, State
from .stores import RunBusy

log = logging.getLogger("toolrail")

Live = str | Call | Notice | Result

MAX_INVALID_TURNS = 3
RETRY_SECONDS = (0.5, 2)  # before a turn that a passing fault has cut off is asked for again


class Loop:
    """Advances a run that is locked, from wherever its records end."""

    def __init__(
        self,
        options: Options,
        model: Model,
        journal: Journal,
        earlier: list[State],
        emit: Callable[[Live], object] | None,
    ) -> None:
        self._options, self._model, self._journal = options, model, journal
        self._state, self._earlier = journal.state, earlier
        self._prompter = Prompter(options, self._state, earlier)
        self._streams, self._emit = emit is not None, emit or (lambda event: None)
        self._time = asyncio.timeout(options.budget.seconds)
        self._dispatch = Dispatch(options, journal, self._emit, self._time)

    async def advance(self) -> None:
        with contextlib.closing(self._dispatch):
            stop = await self._converse()
            with contextlib.suppress(Stop):
                await self._dispatch.save()
        reason = stop.reason
        is_parked = stop.status in ("awaiting_approval", "deferred")
        if reason and not is_parked and (ids := self._state.run().pending):
            reason += f" These calls may still run: {', '.join(ids)}."
        stopped = Stopped(
            status=stop.status,
            reason=reason,
            final=stop.final,
            awaiting=tuple(self._dispatch.awaiting),
            deferred=tuple(self._dispatch.deferred),
        )
        await self._journal.add(stopped)

    async def _converse(self) -> Stop:
        rounds = self._state.rounds
        try:
            async with self._time:
                while True:
                    if rounds and not rounds[-1].told:
                        await self._play(rounds[-1])
                    self._check_end()
                    await self._ask()
        except Stop as stop:
            return stop
        except RunBusy:
            raise
        except ToolrailError as error:
            return Stop("failed", str(error))
        except TimeoutError:
            if not self._time.expired():
                raise
            return _exhausted(f"{self._options.budget.seconds:g} seconds")

    def _check_end(self) -> None:
        rounds = self._state.rounds
        if not rounds or not (told := rounds[-1].told):
            return
        last = rounds[-1]
        answered = [each.call.tool for each in last.tries if each.is_builtin] == [FINAL_ANSWER]
        ends = (answered and len(last.tries) == 1) or not (last.tries or last.asked.checkpoint)
        if ends and not told.invalid:
            raise Stop("done", final=True)
        recent = [each for each in rounds if each.tries or not each.asked.checkpoint]
        invalid = [each for each in recent[-MAX_INVALID_TURNS:] if each.told and each.told.invalid]
        if len(invalid) == MAX_INVALID_TURNS:
            reason = f"The model made {MAX_INVALID_TURNS} invalid turns in a row."
            raise Stop("escalated", reason, final=True)

    def _check_budget(self, calls: int = 0) -> None:
        """A turn's calls run only if all of them can, and the model can then be asked again."""
        budget, asked = self._options.budget, self._state.asked
        if calls > budget.calls:
            raise _exhausted(f"{budget.calls:,} calls")
        if sum(each.turn.tokens for each in asked) >= budget.tokens:
            raise _exhausted(f"{budget.tokens:,} tokens")
        if budget.cost is not None and sum(each.cost or 0 for each in asked) >= budget.cost:
            raise _exhausted(f"{budget.cost:g} in cost")
        if len(asked) >= budget.turns:
            raise _exhausted(f"{budget.turns:,} turns")

    async def _ask(self) -> None:
        turn = await self._ask_once()
        for seconds in RETRY_SECONDS:
            if turn.cut_off and turn.is_transient:
                await asyncio.sleep(seconds)
                turn = await self._ask_once()
        if turn.cut_off:
            reason = f"The model's turn was cut off ({turn.cut_off}), so no call in it was run."
            raise Stop("failed", reason)

    async def _ask_once(self) -> Turn:
        self._check_budget()
        options, state = self._options, self._state
        labels = options.phase(state.run()) if options.phase else None
        phase = tuple(tool.name for tool in chosen(state.start.tools, labels))
        checkpoint, written = self._prompter.checkpoint_is_due(), list[str]()
        said = self._prompter.say(phase, checkpoint)

        def on_text(text: str) -> None:
            written.append(text)
            self._emit(text)

        streams = self._streams and not checkpoint
        choice = "none" if checkpoint else "auto" if state.rounds else options.tool_choice
        conversation = replace(
            self._prompter.conversation(phase, said),
            tool_choice=choice,
            on_text=on_text if streams else None,
        )
        if streams:
            await self._journal.add(Writing())
        try:
            with chat_span(self._model) as span:
                turn = await self._model.respond(conversation)
                describe_turn(span, turn)
            cost = cost_of(turn, options.prices) if options.prices else None
            asked = Asked(
                said=said,
                phase=phase,
                checkpoint=checkpoint,
                tool_choice=choice,
                turn=turn,
                cost=cost,
            )
            decode(encode(asked))  # a turn that can't be saved is the model's failure
        except Exception as error:
            log.debug("the model failed in run %r", state.start.run_id, exc_info=True)
            kind = "" if isinstance(error, ToolrailError) else f"{type(error).__name__}: "
            raise Stop("failed", f"The model failed. {kind}{error}"[:MAX_MESSAGE_CHARS]) from error
        await self._journal.add(asked)
        if streams and turn.text and not written:
            self._emit(turn.text)
        return turn

    async def _play(self, round: Round) -> None:
        state = self._state
        if next_wave(round.tries) and not any(e.sent_at or e.result for e in round.tries):
            self._check_budget(sum(not each.is_builtin for each in state.tries.values()))
        conversation = self._prompter.conversation(round.asked.phase, round.asked.said)
        while True:
            # What may already have run is heard of before anything else is decided.
            wave = [each for each in round.tries if each.sent_at and not each.is_settled]
            if not wave:
                self._check_failures(round)
                if not (wave := next_wave(round.tries)):
                    break
                states = [*self._earlier, state]
                verdicts = [await refusal(e, states, self._options, conversation) for e in wave]
                if refusals := tuple(filter(None, verdicts)):
                    await self._journal.add(Heard(results=refusals))
                for result in refusals:
                    self._emit(result)
            if unsettled := [each for each in wave if not each.is_settled]:
                await self._dispatch.run(unsettled)
        await self._journal.add(self._prompter.tell(round))

    def _check_failures(self, round: Round) -> None:
        if taken := [e.call.id for e in round.tries if e.result and e.result.status == "rejected"]:
            # If told of this, the model would try again, and might repeat that run's write.
            reason = (
                f"An earlier run with this run id made another call as {', '.join(taken)}. "
                "Check what that run did before you ask again with a new run id."
            )
            raise Stop("failed", reason, final=True)
        for each in round.tries if self._options.on_failure == "stop" else ():
            error = each.result and each.result.error
            if each.unanswered or (error and not each.is_mistake):
                why = f"{error.code}: {error.message}" if error else "It had no result in time."
                raise Stop("failed", f"{each.call.tool} ({each.call.id}) failed. {why}", final=True)


def _exhausted(what: str) -> Stop:
    return Stop("budget_exhausted", f"The budget of {what} ran out.")
