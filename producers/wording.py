"""What a model is told of a result, whichever loop it is in."""

import json
from typing import Any

from ..contracts.arguments.problems import clip
from ..contracts.messages import Result

NO_REPEAT = "Do not send it again: it could take effect twice."
SAFE_TO_REPEAT = "Sending the same call again is safe, and may succeed."
UNANSWERED = "The call has no result yet, and may still run."

_APPLIED = {
    "yes": "The write was applied.",
    "no": "The write was not applied.",
    "unknown": "It is not known whether the write was applied.",
}


def awaits_operator(result: Result) -> bool:
    """Whether it is a dead letter that may be replayed, and that must not be sent again."""
    return result.status == "dead" and not (result.error and result.error.retryable)


def as_text(output: Any) -> str:
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)


def result_text(result: Result, max_details_chars: int) -> str:
    """The whole output, or why there is none and what to do."""
    if not (error := result.error):
        if not result.output_omitted:
            return as_text(result.output)
        advice = "The write was applied: do not repeat it." if result.applied else "Ask for less."
        return f"The call succeeded, but its output is too large or not JSON. {advice}"
    lines = [f"Error ({error.code}): {error.message}"]
    if error.details is not None:
        details = json.dumps(error.details, ensure_ascii=False)
        lines.append(f"Details: {clip(details, max_details_chars)}")
    if result.applied:
        lines.append(_APPLIED[result.applied])
    if result.applied in ("yes", "unknown"):
        lines.append(NO_REPEAT)
    else:
        lines.append(
            SAFE_TO_REPEAT if error.retryable else "Sending the same call again will not help."
        )
    return "\n".join(lines)
