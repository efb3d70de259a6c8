"""One attempt of a workflow: its function, and after a failure the undoing of its steps."""

import itertools
from collections.abc import Awaitable, Callable

from ...contracts.messages import DIVERGED, Applied, Error, Result
from ...contracts.results import unicode
from ..core.outcomes import Outcome, Refused, Returned, Stuck, Suspended, Undone, cancelled
from .function import Function, Step
from .ports import Leave
from .steps import Steps

_CHECK = "Do not send it again: a person must check."


class Flow:
    def __init__(self, steps: Steps, revision: int) -> None:
        self.steps, self.function = steps, Function(steps)
        self._journal, self._revision = steps.journal, revision
        self._detail = ""  # of the failure, for the operator
        if not self._journal.failure and not all(map(str.isdigit, steps.past.digests)):
            self._journal.failure = cancelled().error  # a restore has lost why it began to undo

    async def run(self, function: Callable[[], Awaitable[Outcome]]) -> Outcome:
        try:
            return await self._run(function)
        except Leave as leave:
            if isinstance(leave.outcome, Suspended):
                leave.outcome.detail = self._detail
            return leave.outcome

    async def _run(self, function: Callable[[], Awaitable[Outcome]]) -> Outcome:
        steps, journal = self.steps, self._journal
        outcome = await self.function.run(function)
        if self.function.difference:
            return await self._diverged(self.function.difference)
        if not journal.failure:
            if outcome is None or (isinstance(outcome, Refused) and steps.is_cancelled):
                await self._fail(cancelled())
            elif isinstance(outcome, Refused):
                await self._fail(outcome)
            elif not isinstance(outcome, Returned):
                return outcome
        await self.function.pass_cancel_on()
        await steps.finish([step.name for step in self.function.calls])
        applied = [step for step in self.function.calls if _has_applied(steps.results[step.name])]
        if not journal.failure:
            # A cancel that has stopped nothing is too late, unless all can be taken back.
            if not (steps.is_cancelled and all(step.undo for step in applied)):
                assert outcome
                return outcome
            await self._fail(cancelled())
        return await self._undo_all(applied)

    async def _fail(self, failure: Refused) -> None:
        self._journal.failure, self._detail = failure.error, failure.detail
        if self._journal.steps:
            await self.steps.port.save(self._journal)

    async def _undo_all(self, applied: list[Step]) -> Outcome:
        failure = self._journal.failure
        assert failure
        left = [(step, why) for step in reversed(applied) if (why := await self._undo(step))]
        if not left:
            return Undone(failure, self._detail)
        results = [self.steps.results[step.name] for step, _ in left]
        said = (f"{r.id} ({r.tool}) {why}" for r, (_, why) in zip(results, left, strict=True))
        message = f"The workflow failed, and could not be undone. {_CHECK} {failure.message}"
        error = Error(
            code="not_undone",
            message=unicode("\n- ".join([message, *said])),
            details={"cause": failure.code, "steps": [result.id for result in results[:100]]},
        )
        return Stuck(error, _applied(results), self._detail)

    async def _undo(self, step: Step) -> str | None:
        """Give why the step stands. An undo that has failed is tried anew once for each replay."""
        steps, undos, result = self.steps, self._journal.undos, self.steps.results[step.name]
        if result.status != "ok":
            return "was left half done."
        if not (undo := step.settle_undo(steps)):
            return "has no undo."
        if isinstance(undo, Exception):
            return f"has an undo that can't be sent ({type(undo).__name__})."
        for number in itertools.count(1):
            name = f"undo-{step.number}" + (f".{number}" if number > 1 else "")
            if name not in undos:
                undos[name] = self._revision
                await steps.port.save(self._journal)
            await steps.send([undo._replace(name=name)])
            await steps.finish([name])
            undone = steps.results[name]
            if not undone.error:
                return None
            if undos[name] == self._revision or undone.applied != "no":
                return f"stands, as its undo {undone.id} failed: {undone.error.message}"
        raise AssertionError

    async def _diverged(self, difference: str) -> Outcome:
        """Nothing can be undone, since the function no longer says how."""
        steps, names = self.steps, list(self.steps.past.digests)
        await steps.finish(names)
        sent = {str(n) for n, each in self._journal.steps.items() if isinstance(each, str)}
        results = [steps.results[name] for name in names]
        applied = _applied([each for each in results if _has_applied(each)])
        message = (
            f"The workflow does not do what it did before. {difference} Its code has changed, or "
            f"depends on more than its arguments and its steps' outputs. {_CHECK}"
        )
        error = Error(code=DIVERGED, message=message)
        return Stuck(error, "unknown" if sent.difference(names) else applied)


def _has_applied(result: Result) -> bool:
    """A duplicate's effect is another call's, and not this workflow's to undo."""
    return result.applied in ("yes", "unknown") and not result.duplicate_of


def _applied(results: list[Result]) -> Applied:
    return "yes" if any(r.applied == "yes" for r in results) else "unknown" if results else "no"
