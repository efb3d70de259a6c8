"""Putting what became of a call into words for the model."""

import json
from collections.abc import Iterable

from ...contracts.messages import Result
from ..wording import NO_REPEAT, UNANSWERED, result_text
from .builtins import PAGER
from .model import Answer
from .pages import pages_of, view_of
from .state import Try

_REPEATED = "Note: the same call had already failed in this run."


def answer_for(made: Try, others: Iterable[Try], max_chars: int) -> tuple[Answer, bool]:
    """The answer, and whether it has less than the whole output."""
    result, cut = made.result, False
    if result is None:
        if not made.sent_at:
            return Answer(text="Error (not_run): The call was not sent.", is_error=True), False
        advice = f" {NO_REPEAT}" if made.is_write else ""
        return Answer(text=f"Error (unanswered): {UNANSWERED}{advice}", is_error=True), False
    if result.error or result.output_omitted:
        text = result_text(result, max_chars)
    else:
        text, cut = _output(made, result, max_chars)
    if any(_failed_before(other, made) for other in others):
        text += f"\n{_REPEATED}"
    return Answer(text=text, is_error=result.error is not None), cut


def _failed_before(old: Try, new: Try) -> bool:
    failed = old.turn < new.turn and old.result is not None and old.result.error is not None
    return failed and old.call.tool == new.call.tool and old.meaning == new.meaning


def _output(made: Try, result: Result, max_chars: int) -> tuple[str, bool]:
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
