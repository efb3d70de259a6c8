"""A saved run for an operator to read, or as a case, without its sensitive values."""

from typing import Any

from ...contracts.arguments.problems import InvalidArguments
from ...contracts.sensitive.redaction import Redactor
from ...producers.agent.state import State, Try
from .cases import Tool


class Transcript:
    def __init__(self, state: State) -> None:
        self._state = state
        self._sensitive = {name for tool in state.start.tools for name in tool.sensitive}
        tries = state.tries.values() if self._sensitive else ()
        self._redactors = {each: self._redactor(each) for each in tries}
        self._joined = Redactor.joined(self._redactors.values())

    def _redactor(self, made: Try) -> Redactor:
        keys = made.entry.keys if made.entry else []
        invalid = self._is_opaque(made)
        return Redactor(self._sensitive, made.call.arguments, invalid=invalid, keys=keys)

    def story(self) -> dict[str, Any]:
        run = self._state.run()
        turns = [
            {"text": self._hidden(each.asked.turn.text), "calls": list(map(self._call, each.tries))}
            for each in self._state.rounds
        ]
        return {
            "run_id": run.run_id,
            "status": "unfinished" if self._state.stopped is None else run.status,
            "reason": self._hidden(run.reason),
            "prompt": self._hidden(self._state.start.prompt),
            "turns": turns,
            "failed_writes": run.failed_writes,
            "pending": run.pending,
            "tokens": run.tokens,
            "cost": run.cost,
        }

    def case(self) -> dict[str, Any]:
        """The calls that a worker answered, less the model's mistakes."""
        start = self._state.start
        calls = []
        for each in self._state.rounds:
            meant = [made for made in each.tries if made.result and not made.is_mistake]
            calls += [self._call(made) | {"any_order": len(meant) > 1} for made in meant]
        return {
            "name": start.run_id,
            "prompt": self._hidden(start.prompt),
            "instructions": start.instructions,
            "principal": start.principal,
            "tools": [tool.model_dump(include=set(Tool.model_fields)) for tool in start.tools],
            "calls": [{k: v for k, v in c.items() if k not in ("id", "status")} for c in calls],
        }

    def _call(self, made: Try) -> dict[str, Any]:
        arguments = made.call.arguments
        if made.entry and not made.is_mistake and _is_valid(made):
            arguments = made.arguments()
        if own := self._redactors.get(made):
            arguments = self._joined.arguments(own.arguments(arguments))
        call = {"id": made.call.id, "tool": made.call.tool, "arguments": arguments}
        if not (result := made.result):
            unsent = "answered by the loop" if made.is_builtin else "not sent"
            return call | {"status": "may still run" if made.sent_at else unsent}
        call |= {"status": result.status, "applied": result.applied}
        if not (error := result.error):
            return call | {"output": self._hidden(result.output)}
        message = self._hidden(error.message)
        return call | {
            "error": {"code": error.code, "message": message, "retryable": error.retryable}
        }

    def _is_opaque(self, made: Try) -> bool:
        """Whether a secret might stand under any name."""
        if not made.entry:
            return not made.is_builtin
        return bool(made.entry.sensitive) and not _is_valid(made)

    def _hidden(self, value: Any) -> Any:
        return value and self._joined.value(value)


def _is_valid(made: Try) -> bool:
    try:
        made.arguments()
    except InvalidArguments:
        return False
    return True
