"""Running cases through the agent loop, with answers from the case in place of workers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import cast

from ...contracts.messages import Call, CatalogEntry, Result
from ...contracts.names import tool_name
from ...infra.errors import ToolrailError
from ...producers import Agent, Budget, Client, MemoryStore
from ...producers.agent.builtins import PAGER
from ...producers.agent.model import Conversation, Model, Turn
from .cases import Case
from .scores import MEASURES, Report, Score
from .trial import Trial

# Calls beyond the expected ones: room for a few mistakes, and an end to going round in circles.
_SPARE_CALLS = 8


async def evaluate(
    cases: Iterable[Case], model: Model, *, name: str, seconds: float = 300
) -> Report:
    """Raise ToolrailError if the model fails, or needs more than `seconds` for a case."""
    report = Report(model=name, measures={measure: Score() for measure in MEASURES})
    for case in cases:
        stage = _Stage(Trial(case), model)
        calls = len(case.calls) + _SPARE_CALLS
        agent = Agent(
            model=stage,
            client=cast(Client, stage),
            instructions=case.instructions,
            budget=Budget(calls=calls, turns=calls + 1, seconds=seconds),
            store=MemoryStore(),
        )
        run = await agent.run(case.prompt, principal=case.principal)
        if not stage.model_answered:
            raise ToolrailError(f"There is no score: case {case.name!r} stopped. {run.reason}")
        stage.end_turn()
        report.tokens += run.tokens
        report.add(stage.trial, None if run.status == "done" else f"{run.status}: {run.reason}")
    return report


@dataclass(frozen=True)
class _Answered:
    id: str
    answer: Result

    async def result(self, wait: float | None = None) -> Result:
        return self.answer


class _Stage:
    """Is both the loop's model and its client, and so sees the calls that the loop holds back."""

    namespace = "eval"

    def __init__(self, trial: Trial, model: Model) -> None:
        self.trial = trial
        self.model_answered = False
        self._model = model
        self._unsent: Counter[str] = Counter()

    async def respond(self, conversation: Conversation) -> Turn:
        self.end_turn()
        self.trial.begin_turn()
        self.model_answered = False
        turn = await self._model.respond(conversation)
        self.model_answered = True
        self._unsent.update(tool_name(call.tool) for call in turn.calls)
        del self._unsent[PAGER.name]  # reading on in a long output is no choice of tool
        return turn

    def end_turn(self) -> None:
        for name in self._unsent.elements():
            self.trial.held_back(name)
        self._unsent.clear()

    async def tools(self) -> list[CatalogEntry]:
        return [
            CatalogEntry(
                **tool.model_dump(),
                toolset=self.namespace,
                topic=self.namespace,
                partitions=1,
                id_memory_seconds=timedelta(days=7).total_seconds(),
            )
            for tool in self.trial.case.tools
        ]

    async def submit_many(self, calls: Iterable[Call], on_notice: object = None) -> list[_Answered]:
        return [_Answered(call.id, self._result(call)) for call in calls]

    def _result(self, call: Call) -> Result:
        self._unsent[tool_name(call.tool)] -= 1
        reply = self.trial.answer(call.tool, call.arguments)
        return Result(
            id=call.id,
            toolset=self.namespace,
            tenant=call.tenant,
            tool=tool_name(call.tool),
            status="error" if reply.error else "ok",
            applied=reply.applied,
            output=reply.output,
            error=reply.error,
            attempts=1,
            finished_at=datetime.now(UTC),
            run_id=call.run_id,
        )
