"""A declared tool, as the worker uses it."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Unpack, get_args

from ..contracts.bounds import MAX_KEYS
from ..contracts.keys import Keys, KeyTemplates
from ..contracts.messages import Effect, Principal, ToolSpec
from ..contracts.names import TOOL_NAME
from ..contracts.sensitive.redaction import field_names, sensitive_names
from .binding import Binding
from .callables import has_async_body, is_async, yields
from .checks import bounded
from .context import Context
from .hints import output_schema
from .limits import Limit
from .options import Options, check_options
from .policies import RetryPolicy

Key = str | Sequence[str] | None  # a template, or several


class Tool:
    """A mistake in the declaration raises ValueError."""

    commits_apart = False  # from its result, in its toolset's own database

    def __init__(
        self,
        binding: Binding,
        *,
        toolset: str,
        name: str,
        description: str,
        key: Key,
        effect: Effect,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(name, str) or not TOOL_NAME.fullmatch(name):
            raise ValueError("models need a name of 1 to 64 of A-Z, a-z, 0-9, _ and -; pass name=")
        if effect not in get_args(Effect):
            raise ValueError(f"{effect!r} is no effect; use one of {', '.join(get_args(Effect))}")
        templates = _templates(key)
        self._binding = binding
        self._keys = KeyTemplates(templates, binding.schema)
        spec = ToolSpec(
            name=name,
            toolset=toolset,
            description=description,
            input_schema=binding.schema,
            output_schema=output_schema(binding.function),
            key=next(iter(templates), None),
            keys=templates,
            effect=effect,
        )
        check_options(options, spec)
        spec.version = options.get("version", 1)
        spec.sensitive = self._sensitive(options.get("sensitive", ()))
        spec.on_dead = options.get("on_dead", "continue")
        spec.tags = _names("tags", options.get("tags", ()))
        spec.view = _names("view", options.get("view", ()))
        self.spec = spec
        self.function = binding.function
        self.is_async = is_async(binding.function)
        self.has_async_body = has_async_body(binding.function)
        self.limits = _limits(options.get("limits", ()))
        self.timeout = bounded(options.get("timeout", 30))
        self.heartbeat = _seconds(options.get("heartbeat"))
        self.reconcile = options.get("reconcile")
        self.retry = options.get("retry", RetryPolicy())
        self.breaker = options.get("breaker")
        self.fallback = options.get("fallback")
        self.authorize = options.get("authorize")
        self.autonomy = options.get("autonomy", "auto")
        self.preview = options.get("preview")
        self.approval_timeout = bounded(options.get("approval_timeout", 7 * 86_400))
        self.cache = _seconds(options.get("cache"))
        self.dedupe = _seconds(options.get("dedupe"))
        self.idempotency_window = _seconds(options.get("idempotency_window"))
        self.commutes = options.get("commutes", False)
        self.is_guarded = bool(
            self.authorize or self.cache or self.dedupe or self.autonomy != "auto"
        )
        if effect == "workflow" and not (self.is_async and self.has_async_body):
            raise ValueError("a workflow is an `async def`")
        if yields(binding.function):
            raise ValueError("a call has one result; return it instead of yielding")

    def _sensitive(self, given: Iterable[str]) -> list[str]:
        schema = self._binding.schema
        names = {*_names("sensitive", given), *sensitive_names(schema)}
        if missing := names - field_names(schema):
            raise ValueError(f"sensitive names {min(missing)!r}, which is no argument or field")
        if keyed := names.intersection(chain(*self._keys.paths.values())):
            raise ValueError(f"{min(keyed)} is sensitive, and keys are logged; key it by an id")
        return sorted(names)

    def bind(self, raw: object, principal: Principal | None) -> tuple[dict[str, Any], Keys]:
        """Return the validated arguments by parameter name, and the keys.

        Raises InvalidArguments or MissingPrincipal, and nothing else.
        """
        return self._binding.bind(raw, self._keys, principal)

    def asked(self, raw: object, arguments: dict[str, Any]) -> dict[str, Any]:
        """What `bind` made of `raw`, in a form that is the same each time."""
        return self._binding.asked(raw, arguments)

    def invoke(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        """Call the function. If `is_async`, the caller awaits what this returns."""
        return self._binding.invoke(ctx, arguments)


def _templates(key: Key) -> list[str]:
    if key is None:
        return []
    listed = list(key) if isinstance(key, list | tuple) else [key]
    if not listed:
        raise ValueError("its list of keys is empty; name a record, or say key=None for no order")
    if len(listed) > MAX_KEYS:
        raise ValueError(f"it has {len(listed)} keys, and a call holds {MAX_KEYS}")
    templates = [each for each in listed if isinstance(each, str)]
    if len(templates) < len(listed):
        raise ValueError(
            'its key must be a template such as "order:{order_id}", a list of them, or None'
        )
    return list(dict.fromkeys(templates))


def _seconds(given: float | None) -> float | None:
    return given and bounded(given)


def _limits(limits: Iterable[Limit]) -> tuple[Limit, ...]:
    listed = tuple(limits) if isinstance(limits, Iterable) else (None,)
    if not all(isinstance(limit, Limit) for limit in listed):
        raise ValueError('limits must be a list, such as [Limit("payments", rate="10/s")]')
    return tuple(dict.fromkeys(limit for limit in listed if limit))


def _names(option: str, names: Iterable[str]) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [""]
    if not all(isinstance(name, str) and name for name in listed):
        example = names if isinstance(names, str) else "name"
        raise ValueError(f"{option} must be a list of names, such as [{example!r}]")
    return list(dict.fromkeys(listed))
