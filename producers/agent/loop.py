"""Ask the model, run its calls, tell it what happened, and ask again."""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from ...contracts.bounds import MAX_ID_CHARS, MAX_MESSAGE_CHARS
from ...contracts.messages import Call, Principal, Result
from ...contracts.names import tool_name
from ...contracts.records import validate_call
from ...infra.errors import ToolrailError
from ..client import Client
from ..pending import StillPending
from ..providers import Provider
from .budget import Budget
from .feedback import answer_for
from .model import Conversation, Model, Step, Turn
from .run import Run, call_id, wire_run_id

log = logging.getLogger("toolrail")


class _Exhausted(Exception):
    """Part of the budget has run out."""


class Agent:
    """Lets a model call the tools of the catalog. One agent serves any number of runs at once."""

    def __init__(
        self,
        *,
        model: str | Model,
        client: Client,
        instructions: str = "",
        budget: Budget | None = None,
    ) -> None:
        self._model = Provider(model) if isinstance(model, str) else model
        self._client = client
        self._instructions = instructions
        self._budget = budget or Budget()

    async def run(
        self,
        prompt: str,
        *,
        principal: Principal | Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> Run:
        """Serve one request. A spent budget, or a failure of the model or Kafka, is a status."""
        if run_id == "":
            raise ValueError("run_id is empty. Give each request its own, or leave it out.")
        run = Run(run_id=run_id or str(uuid.uuid4()))
        # What all of the run's calls share. None starts once nobody is waiting for it.
        envelope = validate_call(
            {
                "id": "-",
                "tool": "-",
                "principal": principal,
                "run_id": wire_run_id(run.run_id),
                "deadline": datetime.now(UTC) + timedelta(seconds=self._budget.seconds),
            }
        )
        try:
            async with asyncio.timeout(self._budget.seconds):
                await self._converse(run, prompt, envelope)
            run.status = "done"
        except ToolrailError as error:
            run.status, run.reason = "failed", str(error)
        except (_Exhausted, TimeoutError) as error:
            spent = str(error) or f"{self._budget.seconds:g} seconds"
            run.status, run.reason = "budget_exhausted", f"The budget of {spent} ran out."
        if run.pending:
            run.reason = f"{run.reason} These calls may still run: {', '.join(run.pending)}."
        return run

    async def _converse(self, run: Run, prompt: str, envelope: Call) -> None:
        newest = {entry.name: entry for entry in await self._client.tools()}
        versions = {name: entry.version for name, entry in newest.items()}
        conversation = Conversation(
            instructions=self._instructions,
            prompt=prompt,
            messages=(prompt,),
            tools=tuple(newest.values()),
            all_tools=tuple(newest.values()),
        )
        while (turn := await self._ask(run, conversation)).calls:
            self._check_budget(run, turn)
            results = await self._run_calls(run, _calls(run, turn, envelope, versions))
            if taken := [result.id for result in results if result.status == "rejected"]:
                # If told of this, the model would try again, and might repeat that run's write.
                raise ToolrailError(
                    f"An earlier run with this run id made another call as {', '.join(taken)}. "
                    "Check what that run did before you ask again with a new run id."
                )
            step = Step(turn=turn, answers=tuple(map(answer_for, results)))
            steps = (*conversation.steps, step)
            conversation = replace(conversation, steps=steps, messages=(prompt, *steps))

    async def _ask(self, run: Run, conversation: Conversation) -> Turn:
        try:
            turn = await self._model.respond(conversation)
        except Exception as error:
            log.debug("the model failed in run %r", run.run_id, exc_info=True)
            kind = "" if isinstance(error, ToolrailError) else f"{type(error).__name__}: "
            raise ToolrailError(f"The model failed. {kind}{error}"[:MAX_MESSAGE_CHARS]) from error
        run.turns += 1
        run.tokens += turn.tokens
        run.text = turn.text
        if turn.cut_off:
            raise ToolrailError(
                f"The model's turn was cut off ({turn.cut_off}), so no call in it was run."
            )
        return turn

    def _check_budget(self, run: Run, turn: Turn) -> None:
        """A turn's calls run only if all of them can, and the model can then be asked again."""
        budget = self._budget
        if len(run.results) + len(turn.calls) > budget.calls:
            raise _Exhausted(f"{budget.calls:,} calls")
        if run.tokens >= budget.tokens:
            raise _Exhausted(f"{budget.tokens:,} tokens")
        if run.turns >= budget.turns:
            raise _Exhausted(f"{budget.turns:,} turns")

    async def _run_calls(self, run: Run, calls: list[Call]) -> list[Result]:
        run.pending = [call.id for call in calls]
        pendings = await self._client.submit_many(calls)
        try:
            return [await pending.result() for pending in pendings]
        finally:  # also when time runs out, and only some have a result
            for pending in pendings:
                with contextlib.suppress(StillPending):
                    run.results.append(await pending.result(wait=0))
                    run.pending.remove(pending.id)


def _calls(run: Run, turn: Turn, envelope: Call, versions: dict[str, int]) -> list[Call]:
    return [
        envelope.model_copy(
            update={
                "id": call_id(run.run_id, run.turns, position),
                # A name that no call can carry is still answered, as an unknown tool.
                "tool": _carriable(call.tool),
                "tool_version": versions.get(tool_name(call.tool)),
                "arguments": call.arguments,
            }
        )
        for position, call in enumerate(turn.calls, 1)
    ]


def _carriable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()[:MAX_ID_CHARS] or "?"
