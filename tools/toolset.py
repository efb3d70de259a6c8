"""Declaring the tools that share a calls topic and its keys."""

import inspect
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Literal, TypeVar, Unpack, overload

from ..contracts.keys import may_run_together, spelled
from ..contracts.messages import Effect, Principal, Priority
from ..contracts.records import validate_call
from .binding import HintsBinding, SchemaBinding
from .checks import check_count, takes
from .context import Context
from .forks import own_signals_in_children
from .hints import Hints
from .options import Options
from .schedules import Cron, Schedule
from .tool import Key, Tool

F = TypeVar("F", bound=Callable[..., Any])
Lifespan = Callable[..., AbstractAsyncContextManager[Any] | AsyncIterator[Any]]

# The worker's, while a lifespan opens.
NAMESPACE = ContextVar("namespace", default="toolrail")

# Part of a topic's name, in which dots set the parts apart.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_UNSET: Any = object()
_LIFESPAN = "lifespan must be a function like `async def lifespan(): yield deps`"
_NEEDS_KEY = (
    'a write names the record that it changes, like key="order:{order_id}", '
    "or says key=None to run in no order"
)
_NEEDS_CONTEXT = (
    "a transactional tool writes through ctx.db, and this takes no ctx; if it writes some other "
    'way, its effect is "idempotent" or "at_most_once"'
)
_WORKFLOW_NEEDS_KEY = (
    'a workflow names the records that its steps touch, like key="order:{order_id}", '
    "or says key=None to hold none"
)


class Toolset:
    """Tools that touch the same records. A mistake in a declaration raises ValueError at once.

    `lifespan` gives an async context manager, or is an async generator function. Its value becomes
    `ctx.deps`. It takes no argument, or the asyncpg pool behind `ctx.db`. That is on the
    PostgreSQL whose URL is `database`, or else on the ledger's.
    """

    def __init__(
        self,
        name: str,
        *,
        lifespan: Lifespan | None = None,
        partitions: int = 12,
        require_principal: bool = False,
        database: str | None = None,
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(
                f"{name!r} can't be part of a topic's name; use 1 to 64 of A-Z, a-z, 0-9, _ and -"
            )
        check_count("partitions", partitions)
        if lifespan is not None and (
            isinstance(lifespan, AbstractAsyncContextManager)
            or inspect.iscoroutinefunction(lifespan)
            or inspect.isgeneratorfunction(lifespan)
            or not (takes(lifespan, 0) or takes(lifespan, 1))
        ):
            raise ValueError(f"{_LIFESPAN}, which may take one argument: the database pool")
        if database is not None and not (isinstance(database, str) and "://" in database):
            raise ValueError("database must be a URL like postgresql://USER:PASSWORD@HOST/DATABASE")
        self.name = name
        self.database = database
        self.partitions = partitions
        self.require_principal = require_principal
        self._lifespan = lifespan
        self._tools: dict[str, Tool] = {}
        self.tools: Mapping[str, Tool] = MappingProxyType(self._tools)
        """The lowest version of each."""
        self._versions: dict[tuple[str, int], Tool] = {}
        self.versions: Mapping[tuple[str, int], Tool] = MappingProxyType(self._versions)
        self._schedules: dict[str, Schedule] = {}
        self.schedules: Mapping[str, Schedule] = MappingProxyType(self._schedules)

    @asynccontextmanager
    async def open(self, db: Any, *, namespace: str | None = None) -> AsyncIterator[Any]:
        """Run the lifespan, and give its value."""
        async with AsyncExitStack() as stack:
            stack.enter_context(own_signals_in_children())
            token = NAMESPACE.set(namespace or NAMESPACE.get())
            try:
                deps = await stack.enter_async_context(self._manager(db))
            finally:
                NAMESPACE.reset(token)
            yield deps

    def _manager(self, db: Any) -> AbstractAsyncContextManager[Any]:
        if self._lifespan is None:
            return nullcontext()
        opened = self._lifespan(db) if takes(self._lifespan, 1) else self._lifespan()
        if inspect.isasyncgen(opened):
            return asynccontextmanager(lambda: opened)()
        if not isinstance(opened, AbstractAsyncContextManager):
            raise ValueError(f"{_LIFESPAN}, but it gave a {type(opened).__name__}")
        return opened

    @overload
    def read(self, function: F, /) -> F: ...

    @overload
    def read(
        self,
        /,
        *,
        key: Key = None,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[Options],
    ) -> Callable[[F], F]: ...

    def read(
        self,
        function: Any = None,
        /,
        *,
        key: Key = None,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Declare a tool that changes nothing. With a key, it sees that key's earlier writes."""
        declare = self._decorator(name, description, key, "read", options)
        return declare if function is None else declare(function)

    def write(
        self,
        _bare: None = None,
        /,
        *,
        key: Key = _UNSET,
        effect: Literal["transactional", "idempotent", "at_most_once"] = "at_most_once",
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[Options],
    ) -> Callable[[F], F]:
        """Declare a tool that changes the records named by `key`, which is required."""
        if key is _UNSET or _bare is not None:
            raise ValueError(f"Toolset {self.name!r}: {_NEEDS_KEY}")
        if str(effect) in ("read", "workflow"):
            raise ValueError(
                f"Toolset {self.name!r}: {effect!r} is no effect of a write; use .{effect}"
            )
        return self._decorator(name, description, key, effect, options)

    def workflow(
        self,
        _bare: None = None,
        /,
        *,
        key: Key = _UNSET,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[Options],
    ) -> Callable[[F], F]:
        """Declare a tool that acts only through `ctx.call`, and holds `key` throughout."""
        if key is _UNSET or _bare is not None:
            raise ValueError(f"Toolset {self.name!r}: {_WORKFLOW_NEEDS_KEY}")
        return self._decorator(name, description, key, "workflow", options)

    def add(
        self,
        *,
        name: str,
        description: str,
        schema: dict[str, Any],
        handler: Callable[[Context, dict[str, Any]], Any],
        effect: Effect = "at_most_once",
        key: Key = _UNSET,
        **options: Unpack[Options],
    ) -> None:
        """Declare a tool from a JSON Schema. `key` is required unless the effect is "read"."""
        with self._declaring(name):
            tool = Tool(
                SchemaBinding(handler, schema),
                toolset=self.name,
                name=name,
                description=description,
                key=None if key is _UNSET else key,
                effect=effect,
                **options,
            )
            if key is _UNSET and effect != "read":
                raise ValueError(_NEEDS_KEY)
            self._register(tool)

    def schedule(
        self,
        name: str,
        *,
        tool: str,
        cron: str,
        zone: str = "UTC",
        arguments: Mapping[str, Any] | None = None,
        principal: Principal | Mapping[str, Any] | None = None,
        priority: Priority | None = None,
    ) -> None:
        """Call one of this toolset's tools at each time of a cron line."""
        with self._declaring(name, "Schedule"):
            if name in self._schedules:
                raise ValueError("that name is taken")
            call = {"tool": tool, "arguments": arguments, "principal": principal}
            sent = validate_call(call | {"id": "-", "priority": priority})
            self._schedules[name] = Schedule(name, Cron.checked(cron, zone), sent)

    def _decorator(
        self,
        name: str | None,
        description: str | None,
        key: Key,
        effect: Effect,
        options: Options,
    ) -> Callable[[F], F]:
        # Hints that are kept as text may name types that are local to the declaring function.
        frame = sys._getframe(2)
        scope = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)

        def declare(function: F) -> F:
            tool_name = getattr(function, "__name__", "") if name is None else name
            with self._declaring(tool_name or function):
                if not callable(function) or isinstance(function, type):
                    raise ValueError("a tool is a function, and options go by keyword: key=...")
                hints = Hints(function, scope)
                _check_decorators(function, hints)
                if effect == "transactional" and not hints.context:
                    raise ValueError(_NEEDS_CONTEXT)
                tool = Tool(
                    HintsBinding(function, hints),
                    toolset=self.name,
                    name=tool_name,
                    description=hints.description if description is None else description,
                    key=key,
                    effect=effect,
                    **options,
                )
                self._register(tool)
            return function

        return declare

    @contextmanager
    def _declaring(self, name: object, kind: str = "Tool") -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            message = f"{kind} {name!r} of toolset {self.name!r}: {error}"
            raise ValueError(message) from error.__cause__

    def _register(self, tool: Tool) -> None:
        name, version = tool.spec.name, tool.spec.version
        if (name, version) in self._versions:
            raise ValueError("that name is taken; rename the function, or pass name= or version=")
        for other in (each.spec for each in self._versions.values() if each.spec.name == name):
            if not may_run_together(other.keys, tool.spec.keys):
                raise ValueError(
                    f"its versions must share a key, but have {spelled(other.keys)} and "
                    f"{spelled(tool.spec.keys)}; to change a key, first deploy a version with both"
                )
        limits = {limit.name: limit for each in self._versions.values() for limit in each.limits}
        for limit in tool.limits:
            if (first := limits.setdefault(limit.name, limit)) != limit:
                raise ValueError(f"{limit} and {first} share a name; use one Limit, or rename one")
        tool.commits_apart = bool(self.database) and tool.spec.effect == "transactional"
        self._versions[name, version] = tool
        self._tools[name] = min(self._tools.get(name, tool), tool, key=lambda t: t.spec.version)


def _check_decorators(function: Any, hints: Hints) -> None:
    """The hints are those of the wrapped function, but it is the wrapper that gets called."""
    names = {*hints.aliases.values(), *filter(None, [hints.context])} - set(hints.positional)
    if not takes(function, len(hints.positional), names):
        raise ValueError(
            "its decorator does not take the function's own parameters by name; give the wrapper "
            "**kwargs, or declare a plain function that calls it"
        )
