"""Asking a tool's `reconcile=` function, in the place of an attempt."""

from typing import Any

from ...tools import Applied, NotApplied
from ...tools.callables import has_async_body, is_async
from ..core.outcomes import (
    Confirmed,
    Interrupted,
    Outcome,
    Refused,
    Unapplied,
    Undecided,
    Unstarted,
)
from .attempt import Attempt


class Question(Attempt):
    """It has an attempt's slot, limits and time-out, but is not checked, and can't be cancelled."""

    is_question = True

    async def _work(self) -> Outcome:
        function = self.tool.reconcile
        if not function:
            return Undecided("The tool no longer has a reconcile function.")
        outcome: Outcome = await self._run(
            lambda ctx: function(ctx, self.arguments),
            self._read,
            on_loop=is_async(function),
            awaits=has_async_body(function),
        )
        return outcome

    def _read(self, finding: Any) -> Outcome:
        if isinstance(finding, NotApplied):
            return Unapplied(max(0, self.call.quiet_at - self.call.started_at))
        if not isinstance(finding, Applied):
            raise TypeError(f"reconcile gave a {type(finding).__name__}, not Applied or NotApplied")
        returned = self._encode(finding.output)
        return Confirmed(returned.output, returned.problem)


def as_answer(outcome: Outcome) -> Outcome:
    """Whatever else comes of a question says nothing of the write, nor of the provider's health."""
    if isinstance(outcome, Confirmed | Unapplied | Undecided | Unstarted):
        return outcome
    if isinstance(outcome, Interrupted):
        return Unstarted()
    said = outcome.error.message if isinstance(outcome, Refused) else getattr(outcome, "detail", "")
    return Undecided(said or "It could not be asked.", getattr(outcome, "after", None))
