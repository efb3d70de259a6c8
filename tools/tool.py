"""A declared tool, as the worker uses it."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypedDict, Unpack, get_args

from ..contracts.keys import KeyTemplate
from ..contracts.messages import Effect, Principal, ToolSpec
from ..contracts.names import TOOL_NAME
from .binding import Binding
from .checks import check_seconds, takes
from .context import Context
from .limits import Limit
from .policies import Breaker, RetryPolicy

Authorize = Callable[[Principal | None, dict[str, Any], Context], bool | Awaitable[bool]]


class Options(TypedDict, total=False):
    """What `read`, `write` and `add` all take."""

    limits: Iterable[Limit]
    timeout: float
    """Seconds for one attempt; 30 unless given."""
    retry: RetryPolicy
    breaker: Breaker | None
    authorize: Authorize | None
    """Takes (principal, arguments, ctx), and says whether the call may run."""


class Tool:
    """A mistake in the declaration raises ValueError."""

    def __init__(
        self,
        binding: Binding,
        *,
        toolset: str,
        name: str,
        description: str,
        key: str | None,
        effect: Effect,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(name, str) or not TOOL_NAME.fullmatch(name):
            raise ValueError("models need a name of 1 to 64 of A-Z, a-z, 0-9, _ and -; pass name=")
        if effect not in get_args(Effect):
            raise ValueError(f"{effect!r} is no effect; use one of {', '.join(get_args(Effect))}")
        if not isinstance(key, str | None):
            raise ValueError('its key must be a template such as "order:{order_id}", or None')
        if unknown := options.keys() - Options.__annotations__.keys():
            known = ", ".join(Options.__annotations__)
            raise ValueError(f"there is no option {min(unknown)}=; the options are {known}")
        self._binding = binding
        self._key = None if key is None else KeyTemplate(key, schema=binding.schema)
        self.spec = ToolSpec(
            name=name,
            toolset=toolset,
            description=description,
            input_schema=binding.schema,
            key=key,
            effect=effect,
        )
        self.is_async = is_async(binding.function)
        self.limits = _limits(options.get("limits", ()))
        self.timeout: float = options.get("timeout", 30)
        self.retry = options.get("retry", RetryPolicy())
        self.breaker = options.get("breaker")
        self.authorize = options.get("authorize")
        self._check()

    def _check(self) -> None:
        check_seconds("timeout", self.timeout)
        if not isinstance(self.retry, RetryPolicy):
            raise ValueError("retry must be a RetryPolicy, such as RetryPolicy(attempts=3)")
        if not isinstance(self.breaker, Breaker | None):
            raise ValueError("breaker must be a Breaker, such as Breaker(failures=5)")
        if self.authorize is not None and not takes(self.authorize, 3):
            raise ValueError("authorize must take three arguments: (principal, arguments, ctx)")
        function = self._binding.function
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ValueError("a call has one result; return it instead of yielding")

    def bind(self, raw: object, principal: Principal | None) -> tuple[dict[str, Any], str | None]:
        """Return the validated arguments by parameter name, and the key.

        Raises InvalidArguments or MissingPrincipal, and nothing else.
        """
        return self._binding.bind(raw, self._key, principal)

    def invoke(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        """Call the function. If `is_async`, the caller awaits what this returns."""
        return self._binding.invoke(ctx, arguments)


def is_async(function: Any) -> bool:
    """Whether calling it gives a coroutine, through partials, wrappers and callable objects."""
    while not inspect.iscoroutinefunction(function):
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.iscoroutinefunction(type(function).__call__):
            return True
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            return False
    return True


def _limits(limits: Iterable[Limit]) -> tuple[Limit, ...]:
    listed = tuple(limits) if isinstance(limits, Iterable) else (None,)
    if not all(isinstance(limit, Limit) for limit in listed):
        raise ValueError('limits must be a list, such as [Limit("payments", rate="10/s")]')
    return tuple(dict.fromkeys(limit for limit in listed if limit))
