"""Which of a turn's calls are sent next, and which the loop refuses."""

from ...contracts.arguments.problems import InvalidArguments
from ...contracts.messages import Error, Result
from ...contracts.names import unknown_tool_message
from ..outgoing import refused
from .model import Conversation
from .options import Options, awaited
from .state import State, Try

_OPEN = (
    "An earlier call of this tool on this record may have taken effect, so this one was not run. "
    "Do not try again. Say that a person must check the outcome."
)


def next_wave(tries: list[Try]) -> list[Try]:
    """The calls up to a second try at one write, which must know how the first ended."""
    wave, targets = list[Try](), set[tuple[str, str]]()
    for each in tries:
        if each.is_settled:
            continue
        if each.is_write:
            if each.targets & targets:
                break
            targets |= each.targets
        wave.append(each)
    return wave


async def refusal(
    made: Try, states: list[State], options: Options, conversation: Conversation
) -> Result | None:
    """`states` are the conversation's runs, of which this is the last."""
    if error := await _fault(made, states, options, conversation):
        return refused(made.call, made.entry, error, made.keys)
    return None


async def _fault(
    made: Try, states: list[State], options: Options, conversation: Conversation
) -> Error | None:
    state = states[-1]
    asked = state.rounds[-1].asked
    if made.call.tool not in (phase := () if asked.tool_choice == "none" else asked.phase):
        message = unknown_tool_message(made.call.tool, phase)
        if made.entry:
            allowed = ", ".join(phase) or "none"
            message = f"This tool is not offered now. Nothing was run. The tools are: {allowed}."
        return Error(code="unknown_tool", message=message)
    for old in (old for each in states for old in each.tries.values()):
        is_open = old.is_doubtful or old.awaits_operator
        if is_open and old.overlaps(made):
            return Error(code="earlier_write_open", message=_OPEN)
    if options.check:
        try:
            call = made.call.model_copy(
                update={"arguments": made.arguments(), "principal": state.principal}
            )
        except InvalidArguments as error:  # what the check has not seen is never sent
            return Error(code="invalid_arguments", message=str(error))
        verdict = await awaited(options.check(call, conversation))
        if not isinstance(verdict, str | None):
            raise TypeError(f"check must return a message to refuse, or None, not {verdict!r}")
        if verdict is not None:
            return Error(code="refused_by_check", message=f"{verdict} Nothing was run.".strip())
    return None
