"""The two rules by which no workflow deadlocks, or goes on for ever."""

from ...contracts.bounds import MAX_WORKFLOW_DEPTH
from ...contracts.results import unicode
from ..core.call import OpenCall
from ..core.outcomes import Refused, refused


def refusal_of_step(call: OpenCall, toolset: str) -> Refused | None:
    parent = call.sent().step_of
    assert parent
    if call.effect == "workflow" and parent.depth >= MAX_WORKFLOW_DEPTH:
        message = f"Workflows nest more than {MAX_WORKFLOW_DEPTH} deep. Is there endless recursion?"
        return refused("too_deep", f"{message} This one was not run.")
    if hold := parent.hold:
        held = hold.keys if hold.toolset == toolset else ()
        for key in (each for each in call.keys if each not in held):
            message = (
                f"The step needs the key {key} of {toolset}, which the workflow {hold.id} does not "
                "hold. Nothing was run. Add it to that workflow's keys, or give that key=None."
            )
            return refused("key_not_held", unicode(message))
    return None
