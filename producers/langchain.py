"""The catalog as LangChain tools, for its agents and LangGraph. See docs/langchain.md."""

import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from ..contracts.messages import Call, CatalogEntry
from ..infra.errors import ToolrailError
from .blocking import BlockingClient
from .bridge import WAIT_SECONDS, Bridge, Outcome, Who, id_from, needs_extra
from .client import Client

with needs_extra("langchain"):
    from langchain_core.messages import AIMessage
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import BaseTool, ToolException
    from langgraph.prebuilt import ToolRuntime
    from langgraph.types import interrupt

__all__ = ["load_tools", "load_tools_blocking"]

_Runtime = ToolRuntime[Any, Any]
_NONE: Any = None  # outside a graph. ToolNode finds the parameter by its plain type.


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
            args_schema=entry.input_schema,  # LangChain checks nothing against a JSON Schema
            handle_tool_error=True,
        )
        self._bridge, self._entry = bridge, entry

    @property
    def func(self) -> Callable[..., str]:
        """Where ToolNode looks for what to inject."""
        return self._run

    def _run(self, /, toolrail_runtime: _Runtime = _NONE, **arguments: Any) -> str:
        call = self._call(toolrail_runtime, arguments)
        return _answer(self._bridge.send_blocking(self._entry, call), toolrail_runtime)

    async def _arun(self, /, toolrail_runtime: _Runtime = _NONE, **arguments: Any) -> str:
        call = self._call(toolrail_runtime, arguments)
        return _answer(await self._bridge.send(self._entry, call), toolrail_runtime)

    def _call(self, runtime: _Runtime | None, arguments: dict[str, Any]) -> Call:
        if runtime and (info := runtime.execution_info):
            id = _id(runtime, info.thread_id, info.task_id, [self.name, arguments])
            thread = None if info.thread_id is None else str(info.thread_id)
            return self._bridge.call(self._entry, arguments, id, thread, runtime)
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


def _last_turns(state: Any) -> Collection[AIMessage]:
    """The model's last message in each list of the state. One that two lists share counts once."""
    if isinstance(state, list):
        state = {"messages": state}
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {})
    last = (
        next((each for each in reversed(field) if isinstance(each, AIMessage)), None)
        for field in fields.values()
        if isinstance(field, list | tuple)
    )
    return {message.id: message for message in last if message}.values()


def _answer(outcome: Outcome, runtime: _Runtime | None) -> str:
    # Each earlier resume lets one interrupt return. The worker has just said that it still waits.
    while outcome.awaiting and runtime:
        interrupt(outcome.awaiting)
    if outcome.failed:
        raise ToolException(outcome.text)
    return outcome.text
