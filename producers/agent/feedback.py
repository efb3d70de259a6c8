"""Putting a result into words for the model."""

import json

from ...contracts.messages import Result
from .model import Answer

_APPLIED = {
    "yes": "The write was applied.",
    "no": "The write was not applied.",
    "unknown": "It is not known whether the write was applied.",
}


def answer_for(result: Result) -> Answer:
    if result.error is None:
        return Answer(text=_output(result), is_error=False)
    error = result.error
    lines = [f"Error ({error.code}): {error.message}"]
    if error.details is not None:
        lines.append(f"Details: {json.dumps(error.details, ensure_ascii=False)}")
    if result.applied:
        lines.append(_APPLIED[result.applied])
    if result.applied in ("yes", "unknown"):
        lines.append("Do not send it again: it could take effect twice.")
    elif error.retryable:
        lines.append("Sending the same call again is safe, and may succeed.")
    else:
        lines.append("Sending the same call again will not help.")
    return Answer(text="\n".join(lines), is_error=True)


def _output(result: Result) -> str:
    if result.output_omitted:
        advice = "The write was applied: do not repeat it." if result.applied else "Ask for less."
        return f"The call succeeded, but its output is too large or not JSON. {advice}"
    if isinstance(result.output, str):
        return result.output
    return json.dumps(result.output, ensure_ascii=False)
