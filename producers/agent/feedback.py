"""Putting what became of a call into words for the model."""

import json
from collections.abc import Iterable

from ...contracts.messages import Error, Result
from ...contracts.problems import clip
from .builtins import PAGER
from .model import Answer
from .pages import pages_of, view_of
from .state import Try

_APPLIED = {
    "yes": "The write was applied.",
    "no": "The write was not applied.",
    "unknown": "It is not known whether the write was applied.",
}
_UNANSWERED = "Error (unanswered): The call has no result yet, and may still run."
_REPEATED = "Note: the same call had already failed in this run."


def answer_for(made: Try, others: Iterable[Try], max_chars: int) -> tuple[Answer, bool]:
    """The answer, and whether it has less than the whole output."""
    result, cut = made.result, False
    if result is None:
        advice = " Do not send it again: it could take effect twice." if made.is_write else ""
        text = _UNANSWERED + advice if made.sent_at else "Error (not_run): The call was not sent."
        return Answer(text=text, is_error=True), False
    if result.error:
        text = failure_text(result, result.error, max_chars)
    else:
        text, cut = _output(made, result, max_chars)
    if any(_failed_before(other, made) for other in others):
        text += f"\n{_REPEATED}"
    return Answer(text=text, is_error=result.error is not None), cut


def _failed_before(old: Try, new: Try) -> bool:
    failed = old.turn < new.turn and old.result is not None and old.result.error is not None
    return failed and old.call.tool == new.call.tool and old.meaning == new.meaning


def failure_text(result: Result, error: Error, max_chars: int) -> str:
    lines = [f"Error ({error.code}): {error.message}"]
    if error.details is not None:
        lines.append(f"Details: {clip(json.dumps(error.details, ensure_ascii=False), max_chars)}")
    if result.applied:
        lines.append(_APPLIED[result.applied])
    if result.applied in ("yes", "unknown"):
        lines.append("Do not send it again: it could take effect twice.")
    elif error.retryable:
        lines.append("Sending the same call again is safe, and may succeed.")
    else:
        lines.append("Sending the same call again will not help.")
    return "\n".join(lines)


def _output(made: Try, result: Result, max_chars: int) -> tuple[str, bool]:
    if result.output_omitted:
        advice = "The write was applied: do not repeat it." if result.applied else "Ask for less."
        return f"The call succeeded, but its output is too large or not JSON. {advice}", False
    paths = [field.split(".") for field in made.entry.view] if made.entry else []
    shown = view_of(result.output, paths)
    first, *rest = pages_of(shown, max_chars)
    if shown != result.output:
        mark, page = "This is a short view. For the whole output", 1
    elif rest:
        mark, page = f"Cut: this is page 1 of {len(rest) + 1}. For more", 2
    else:
        return first, False
    how = json.dumps({"call": result.id, "page": page}, ensure_ascii=False)
    return f"{first}\n[{mark}, call {PAGER.name} with {how}.]", True
