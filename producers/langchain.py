"""The catalog as LangChain tools, also for LangGraph. See docs/guides/use-langchain.md."""

import contextlib
import itertools
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..contracts.dialects import portable_schema
from ..contracts.messages import Call, CatalogEntry
from ..infra.errors import ToolrailError
from .agent.model import ToolCall
from .blocking import BlockingClient
from .bridge import CUT_OFF, WAIT_SECONDS, Bridge, Outcome, Who, id_from, needs_extra, parsed
from .client import Client
from .cutoff import is_unfinished
from .order import Place
from .repeats import Member, Turns

with needs_extra("langchain"):
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import BaseTool, ToolException
    from langgraph.prebuilt import ToolRuntime
    from langgraph.types import interrupt

__all__ = ["load_tools", "load_tools_blocking"]

_Runtime = ToolRuntime[Any, Any]
_NONE: Any = None  # outside a graph. ToolNode finds the parameter by its plain type.
_CUT_SHORT = ("length", "max_tokens", "model_context_window_exceeded", "incomplete")
_outside_graphs = Turns()


async def load_tools(
    client: Client,
    *,
    principal: Who | Callable[[_Runtime], Who] = None,
    tools: Collection[str] | None = None,
    wait: float = WAIT_SECONDS,
) -> list[BaseTool]:
    """The catalog's tools as they are now, or those with a name or tag in `tools`."""
    bridge: Bridge[_Runtime] = await Bridge.load(client, principal, tools, wait)
    return [_Tool(bridge, entry) for entry in bridge.entries]


def load_tools_blocking(
    client: BlockingClient,
    *,
    principal: Who | Callable[[_Runtime], Who] = None,
    tools: Collection[str] | None = None,
    wait: float = WAIT_SECONDS,
) -> list[BaseTool]:
    """The same for code with no event loop. These tools serve both `invoke` and `ainvoke`."""
    if not isinstance(client, BlockingClient):
        raise TypeError(f"client must be a BlockingClient, not {type(client).__name__}")
    bridge: Bridge[_Runtime] = client._run(lambda inner: Bridge.load(inner, principal, tools, wait))
    return [_Tool(replace(bridge, client=client), entry) for entry in bridge.entries]


class _Tool(BaseTool):
    """Not a StructuredTool, which would take an argument named `config` for its own."""

    _bridge: Bridge[Any]
    _entry: CatalogEntry

    def __init__(self, bridge: Bridge[_Runtime], entry: CatalogEntry) -> None:
        super().__init__(
            name=entry.name,
            description=entry.description,
            args_schema=portable_schema(entry),  # LangChain checks nothing against a JSON Schema
            handle_tool_error=True,
        )
        self._bridge, self._entry = bridge, entry

    @property
    def func(self) -> Callable[..., str]:
        """Where ToolNode looks for what to inject."""
        return self._run

    def _run(self, /, toolrail_runtime: _Runtime = _NONE, **arguments: Any) -> str:
        call = self._call(toolrail_runtime, arguments)
        with self._placed(toolrail_runtime, call, arguments) as (place, member):
            outcome = self._bridge.send_blocking(self._entry, call, place)
            member.is_answered = outcome.is_final
        return _answer(outcome, toolrail_runtime)

    async def _arun(self, /, toolrail_runtime: _Runtime = _NONE, **arguments: Any) -> str:
        call = self._call(toolrail_runtime, arguments)
        with self._placed(toolrail_runtime, call, arguments) as (place, member):
            outcome = await self._bridge.send(self._entry, call, place)
            member.is_answered = outcome.is_final
        return _answer(outcome, toolrail_runtime)

    @contextlib.contextmanager
    def _placed(
        self, runtime: _Runtime | None, call: Call, arguments: dict[str, Any]
    ) -> Iterator[tuple[Place, Member]]:
        if runtime and runtime.execution_info:
            place = _place(runtime, ToolCall(self.name, arguments))
            yield place, Member(place.turn)
            return
        who = call.principal and call.principal.id
        with _outside_graphs.joined((call.tenant, who, self.name)) as member:
            yield Place(member.turn, [0], {}), member

    def _call(self, runtime: _Runtime | None, arguments: dict[str, Any]) -> Call:
        if runtime and (info := runtime.execution_info):
            id = _id(runtime, info.thread_id, info.task_id, [self.name, arguments])
            thread = None if info.thread_id is None else str(info.thread_id)
            if (message := _origin(runtime)) and _is_cut_off(message):
                raise ToolException(CUT_OFF)
            written = _as_written(message, runtime.tool_call_id, arguments)
            return self._bridge.call(self._entry, written, id, thread, runtime)
        if "langgraph_node" in ensure_config()["metadata"] or callable(self._bridge.principal):
            raise ToolrailError(
                f"Run {self.name} through create_agent or a ToolNode. Its call takes its id and "
                "its principal from their ToolRuntime."
            )
        return self._bridge.call(self._entry, arguments, str(uuid.uuid4()), None, None)


def _id(runtime: _Runtime, thread: str | None, task: str, content: object) -> str:
    """From the model's message if possible: a replay or `update_state` gives the task a new id."""
    label = runtime.tool_call_id
    # A ToolNode may read any list of the state, and doesn't say which. So each that fits counts.
    found = [
        message.id or ""
        for message in _last_turns(runtime.state)
        for call in message.tool_calls
        if call["id"] == label
    ]
    if thread is None or not found or not all(found):
        return id_from("langchain", task, label, content)
    origin = sorted(set(found))
    if len(origin) == len(found):
        return id_from("langchain", thread, *origin, label)
    place = runtime.config["metadata"]["langgraph_path"]  # one message has the label twice
    return id_from("langchain", thread, *origin, label, place, content)


def _origin(runtime: _Runtime) -> AIMessage | None:
    for message in _last_turns(runtime.state):
        if any(call["id"] == runtime.tool_call_id for call in message.tool_calls):
            return message
    return None


def _is_cut_off(message: AIMessage) -> bool:
    """LangChain completes JSON that stops early, so such a call can look valid."""
    said = message.response_metadata
    ending = said.get("finish_reason") or said.get("stop_reason") or said.get("status")
    texts = [call["args"] for call in message.invalid_tool_calls] + [*_texts(message).values()][-1:]
    return str(ending).lower() in _CUT_SHORT or any(map(is_unfinished, texts))


def _texts(message: AIMessage) -> dict[Any, Any]:
    """The calls' arguments as the model wrote them, by label, where the message has kept them."""
    texts = {}
    blocks = message.content if isinstance(message.content, list) else []
    for each in (*(message.additional_kwargs.get("tool_calls") or ()), *blocks):
        match each:
            case (
                {"id": label, "function": {"arguments": text}}
                | {"call_id": label, "arguments": text}
                | {"id": label, "partial_json": text}
            ):
                texts[label] = text
    return texts


def _as_written(message: AIMessage | None, label: str | None, arguments: dict[str, Any]) -> Any:
    """The text has every digit of a number, but a middleware may have changed the arguments."""
    text = _texts(message).get(label) if message else None
    return text if arguments and isinstance(text, str) and parsed(text) == arguments else arguments


def _place(runtime: _Runtime, own: ToolCall) -> Place:
    info, message = runtime.execution_info, _origin(runtime)
    assert info
    # All of a turn's calls run in one step, but a replay gives that step a new checkpoint.
    if message and message.id and info.thread_id is not None:
        turn = id_from("langchain-turn", info.thread_id, message.id)
    else:
        turn = id_from("langchain-turn", info.checkpoint_id)
    if not message:
        return Place(turn, [0], {})
    made = {n: ToolCall(call["name"], call["args"]) for n, call in enumerate(message.tool_calls)}
    labels = [call["id"] for call in message.tool_calls]
    labelled = [n for n in made if labels[n] == runtime.tool_call_id]
    answered = _answered(runtime.state, message)
    ours = {tool.name for tool in runtime.tools if isinstance(tool, _Tool)}
    calls = {n: call for n, call in made.items() if labels[n] not in answered and call.tool in ours}
    return Place(turn, [n for n in labelled if made[n] == own] or labelled, calls)


def _answered(state: Any, message: AIMessage) -> set[str]:
    """The labels of the message's calls that a middleware has answered, and that will not run."""
    labels = set()
    for field in _lists(state):
        after = itertools.dropwhile(lambda each: each is not message, field)
        labels |= {each.tool_call_id for each in after if isinstance(each, ToolMessage)}
    return labels


def _lists(state: Any) -> list[Sequence[Any]]:
    if isinstance(state, list):
        return [state]
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
    return [field for field in fields.values() if isinstance(field, list | tuple)]


def _last_turns(state: Any) -> Collection[AIMessage]:
    """The model's last message in each list of the state. One that two lists share counts once."""
    last = (
        next((each for each in reversed(field) if isinstance(each, AIMessage)), None)
        for field in _lists(state)
    )
    return {message.id: message for message in last if message}.values()


def _answer(outcome: Outcome, runtime: _Runtime | None) -> str:
    # Each earlier resume lets one interrupt return. The worker has just said that it still waits.
    while outcome.awaiting and runtime:
        interrupt(outcome.awaiting)
    if outcome.failed:
        raise ToolException(outcome.text)
    return outcome.text
