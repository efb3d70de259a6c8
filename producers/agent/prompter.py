"""What the model is shown before a turn, and told after it."""

from ...contracts.arguments.problems import InvalidArguments
from .builtins import FINAL_ANSWER, PAGER, read_final_answer, read_page
from .feedback import answer_for
from .history import inherited, messages_of
from .model import Answer, Conversation, Step
from .options import Options
from .records import Told
from .state import Round, State, Try

_SUM_UP = "Before you go on, sum up briefly what is done, what has failed and what is left."
_GO_ON = "Go on with the request."
_ANSWER = f"Give your answer by calling {FINAL_ANSWER}."


class Prompter:
    def __init__(self, options: Options, state: State, earlier: list[State]) -> None:
        self._options, self._state, self._earlier = options, state, earlier
        self._inherited = inherited(earlier, state, options.max_output_chars)

    def checkpoint_is_due(self) -> bool:
        calls = 0
        for each in self._state.rounds:
            calls = (0 if each.asked.checkpoint else calls) + len(each.tries)
        return calls >= (self._options.checkpoint_every or calls + 1)

    def say(self, phase: tuple[str, ...], checkpoint: bool) -> tuple[str, ...]:
        rounds, said = self._state.rounds, list[str]()
        before = next((s for s in (self._state, *self._earlier[::-1]) if s.rounds), None)
        was_narrowed = before is not None and before.rounds[-1].asked.phase != tuple(before.tools)
        unchanged = rounds and rounds[-1].asked.phase == phase
        if not unchanged and (was_narrowed or phase != tuple(self._state.tools)):
            said.append(f"Of the task's tools, you may now call: {', '.join(phase) or 'none'}.")
        if checkpoint:
            said.append(_SUM_UP)
        elif rounds and not rounds[-1].tries:
            said.append(_GO_ON if rounds[-1].asked.checkpoint else _ANSWER)
        return tuple(said)

    def conversation(self, phase: tuple[str, ...], said: tuple[str, ...]) -> Conversation:
        start, own = self._state.start, list(messages_of(self._state))
        states = *self._earlier, self._state
        cut = any(each.told and each.told.cut for state in states for each in state.rounds)
        builtins = [spec for spec in start.builtins if cut or spec.name != PAGER.name]
        return Conversation(
            instructions=start.instructions,
            messages=(*self._inherited, *own, *said),
            prompt=start.prompt,
            steps=tuple(each for each in own if isinstance(each, Step)),
            tools=(*(self._state.tools[name] for name in phase), *builtins),
            all_tools=(*start.tools, *start.builtins),
        )

    def tell(self, round: Round) -> Told:
        if not round.tries:
            typed = any(spec.name == FINAL_ANSWER for spec in self._state.start.builtins)
            return Told(answers=(), invalid=typed and not round.asked.checkpoint)
        answers, invalid, cut = list[Answer](), True, False
        for each in round.tries:
            if each.is_builtin:
                answer = self._builtin(each, alone=len(round.tries) == 1)
                invalid &= answer.is_error
            else:
                others = self._state.tries.values()
                answer, shortened = answer_for(each, others, self._options.max_output_chars)
                invalid &= each.is_mistake
                cut |= shortened
            answers.append(answer)
        return Told(answers=tuple(answers), invalid=invalid, cut=cut)

    def _builtin(self, made: Try, *, alone: bool) -> Answer:
        options, raw = self._options, made.call.arguments
        try:
            if made.call.tool == PAGER.name:
                tries = {id: t for s in (*self._earlier, self._state) for id, t in s.tries.items()}
                return Answer(text=read_page(raw, tries, options.max_output_chars), is_error=False)
            if not alone:
                raise InvalidArguments("Read the other calls' results, then call this alone.")
            assert options.output
            read_final_answer(options.output, raw)
        except InvalidArguments as error:
            return Answer(text=f"Error (invalid_arguments): {error}", is_error=True)
        return Answer(text="Accepted.", is_error=False)
