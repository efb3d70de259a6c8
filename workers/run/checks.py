"""What comes between a claim and the tool: authorization, the cache, dedupe and autonomy."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

from ...contracts.actions import plain
from ...contracts.jsontext import dumps
from ...contracts.messages import INFORMED, Error
from ...contracts.results import encode, stored_result, unicode
from ...contracts.sensitive.redaction import MASK, Redactor
from ...infra.ledger import DB_ERRORS, Ledger
from ...tools import TryAgain
from ...tools.autonomy import Autonomy
from ..core.cache import Cache
from ..core.call import OpenCall
from ..core.outcomes import Awaiting, Outcome, Reused, TryLater, Unstarted, refused
from .attempt import Attempt
from .connection import is_outage
from .output import trace

RETRY_SECONDS = 0.5  # when the ledger can't be asked
# The same for a record that is missing and for one that is another's.
_FORBIDDEN = "This call is not allowed for this principal. Nothing was run."


@dataclass(kw_only=True)
class Checks:
    ledger: Ledger
    cache: Cache
    redactor: Callable[[OpenCall], Redactor | None]
    notify: Callable[..., None]  # takes a call, a notice's kind, its message, and more fields

    async def check(self, attempt: Attempt) -> Outcome | None:
        """Give the outcome of a call whose tool must not run."""
        tool, call = attempt.tool, attempt.call
        if tool.authorize and (refusal := await authorize(attempt)):
            return refusal
        if tool.cache and (output := self.cache.get(call, time.monotonic())):
            return Reused(output)
        if (
            call.cached
        ):  # the cached output is gone, so the tool must run: requeue it for its limits
            return Unstarted()
        if tool.dedupe and (earlier := await self._same_write(attempt)):
            return earlier
        return None if tool.autonomy == "auto" else await self._ask(attempt)

    async def _same_write(self, attempt: Attempt) -> Outcome | None:
        call, tool = attempt.call, attempt.tool
        try:
            rows = await self.ledger.fetch(
                self.ledger.sql.same_write,
                call.call_hash,
                call.fingerprint,
                tool.dedupe,
                tool.commutes,
            )
        except DB_ERRORS:
            return Unstarted(RETRY_SECONDS)
        if not rows:
            return None
        id, result = rows[0]["id"].decode(), stored_result(rows[0]["result"] or b"{}")
        if result.get("status") == "ok":
            return Reused(None if result["output_omitted"] else encode(result["output"]), None, id)
        message = (
            "An earlier call asked for the same, and may or may not have taken effect. "
            "This one was not run. Do not send it again: a person must check."
        )
        return Reused(None, Error(code="outcome_unknown", message=message), id)

    async def _ask(self, attempt: Attempt) -> Outcome | None:
        tool, call = attempt.tool, attempt.call
        try:
            [(granted, successes)] = await self.ledger.fetch(
                self.ledger.sql.standing, call.call_hash, call.fingerprint, call.tool, call.who
            )
        except DB_ERRORS:
            return Unstarted(RETRY_SECONDS)
        attempt.ctx.approved_successes = successes
        level = await attempt.consult(tool.autonomy) if callable(tool.autonomy) else tool.autonomy
        if level not in get_args(Autonomy):
            raise TypeError(f"the autonomy function gave {_named(level)}, which is no autonomy")
        attempt.approved = granted == "escalate" or (granted is not None and level != "escalate")
        attempt.checks += ("approved" if attempt.approved else f"autonomy {level}",)
        if level == "auto" or attempt.approved:
            return None
        preview = await self._preview(attempt)
        if level != "inform":
            return Awaiting(level, preview, tool.approval_timeout)
        attempt.informed = preview
        self.notify(call, "informed", INFORMED, preview=preview, autonomy=level)
        return None

    async def _preview(self, attempt: Attempt) -> str:
        redactor, arguments = self.redactor(attempt.call), plain(attempt.arguments)
        text = MASK
        if attempt.tool.preview:
            text = str(await attempt.consult(attempt.tool.preview))
            text = redactor.text(text) if redactor else text
        if text == MASK:  # it has none, or that is withheld
            shown = redactor.arguments(arguments) if redactor else arguments
            text = f"{attempt.call.tool} {dumps(shown, ensure_ascii=False)}"
        return unicode(text, cut=" [cut short: see the call's arguments]")


async def authorize(attempt: Attempt) -> Outcome | None:
    """Fails closed. Only a check that could not be made is tried again."""
    try:
        verdict = await attempt.consult(attempt.tool.authorize)
    except TryAgain:
        raise
    except BaseException as error:
        if isinstance(error, DB_ERRORS) and is_outage(error):
            return TryLater("The call could not be authorized just now.", None, trace(error))
        return refused("forbidden", _FORBIDDEN, trace(error))
    if verdict is not True:
        return refused("forbidden", _FORBIDDEN, f"authorize gave {_named(verdict)}, not True.")
    attempt.checks += ("authorized",)
    return None


def _named(value: Any) -> str:
    return repr(value) if value is None or value is False else f"a {type(value).__name__}"
