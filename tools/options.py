"""The options of a tool, and the mistakes that can be made in them."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, TypedDict, get_args

from ..contracts.messages import Principal, ToolSpec
from .autonomy import Autonomy, AutonomyRule
from .callables import yields
from .checks import check_count, check_seconds, takes
from .context import Context
from .limits import Limit
from .policies import Breaker, RetryPolicy
from .waiting import Applied, NotApplied

Finding = Applied | NotApplied


class Options(TypedDict, total=False):
    """What `read`, `write` and `add` all take. A plain tool needs none of them."""

    # Who may call it
    authorize: Callable[[Principal | None, dict[str, Any], Context], bool | Awaitable[bool]] | None
    """Takes (principal, arguments, ctx), and says whether the call may run."""
    autonomy: Autonomy | AutonomyRule
    """"auto" unless given, "inform", "confirm" or "escalate", or a function that chooses."""
    preview: Callable[[Principal | None, dict[str, Any], Context], str | Awaitable[str]] | None
    """Takes (principal, arguments, ctx), and tells a person what the call would do."""
    approval_timeout: float
    """Seconds for someone to decide; a week unless given."""
    sensitive: Iterable[str]
    """Names of arguments, or of fields in them, that operators and logs must not see."""

    # How long and how often it runs
    timeout: float
    """Seconds for one attempt; 30 unless given."""
    heartbeat: float | None
    """Seconds without a `ctx.progress` that count as a time-out."""
    limits: Iterable[Limit]
    """On how often, and how many of, its attempts start across the fleet."""
    breaker: Breaker | None
    """Stops starting its calls after several failures in a row."""

    # When it fails
    retry: RetryPolicy
    """`RetryPolicy()` unless given."""
    reconcile: Callable[[Context, dict[str, Any]], Finding | Awaitable[Finding]] | None
    """Takes (ctx, arguments), and asks the provider whether a write in doubt took effect."""
    idempotency_window: float | None
    """Seconds for which an idempotent write's provider remembers an idempotency key."""
    fallback: str | None
    """Another tool of the toolset, which is suggested to the model when this is unavailable."""
    on_dead: Literal["continue", "hold"]
    """With "hold", a dead write keeps its key waiting for an operator."""

    # When it is asked for again
    dedupe: float | None
    """Seconds in which the same write under a new id gets the first one's outcome."""
    cache: float | None
    """Seconds for which a read's output may be given again to the same principal."""
    commutes: bool
    """Its writes give the same result in any order, so no later write overtakes a dead one."""

    # What callers see
    version: int
    """1 unless given. A change that would break waiting calls needs a new one."""
    tags: Iterable[str]
    """Labels by which an agent chooses its tools."""
    view: Iterable[str]
    """The output's fields that a model sees first, such as "items.price"."""


def check_options(options: Options, spec: ToolSpec) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        known = ", ".join(Options.__annotations__)
        raise ValueError(f"there is no option {min(unknown)}=; the options are {known}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    check_count("version", options.get("version", 1))
    for name in ("timeout", "approval_timeout"):
        check_seconds(name, options.get(name, 1))
    for name in given.keys() & {"cache", "dedupe", "idempotency_window", "heartbeat"}:
        check_seconds(name, given[name])
    if not isinstance(options.get("retry", RetryPolicy()), RetryPolicy):
        raise ValueError("retry must be a RetryPolicy, such as RetryPolicy(attempts=3)")
    if not isinstance(options.get("breaker"), Breaker | None):
        raise ValueError("breaker must be a Breaker, such as Breaker(failures=5)")
    for name in given.keys() & {"authorize", "preview"}:
        if not takes(given[name], 3):
            raise ValueError(f"{name} must take three arguments: (principal, arguments, ctx)")
    if "reconcile" in given and not takes(given["reconcile"], 2):
        raise ValueError("reconcile must take two arguments: (ctx, arguments)")
    if "reconcile" in given and spec.effect in ("read", "transactional", "workflow"):
        raise ValueError(
            f"reconcile= is for an outside write; a {spec.effect} tool is never in doubt"
        )
    autonomy = options.get("autonomy", "auto")
    if autonomy not in get_args(Autonomy) and not takes(autonomy, 3):
        levels = ", ".join(get_args(Autonomy))
        raise ValueError(f"autonomy is {levels}, or a function of (principal, arguments, ctx)")
    for name in given.keys() & {"authorize", "preview", "autonomy", "reconcile"}:
        if callable(given[name]) and yields(given[name]):
            raise ValueError(f"{name} must return its answer, instead of yielding")
    if options.get("on_dead", "hold") not in ("continue", "hold"):
        raise ValueError('on_dead is "continue" or "hold"')
    if not isinstance(given.get("fallback", ""), str) or given.get("fallback") == spec.name:
        raise ValueError("fallback is the name of another tool")
    keyed_write = spec.effect != "read" and spec.key is not None
    if "cache" in given and spec.effect != "read":
        raise ValueError("only a read can have a cache; a write may want dedupe=")
    if ("dedupe" in given or given.get("on_dead") == "hold") and not keyed_write:
        raise ValueError('dedupe= and on_dead="hold" are for a write with a key')
    if not isinstance(options.get("commutes", False), bool):
        raise ValueError("commutes is True or False")
    if given.get("commutes") and spec.effect == "read":
        raise ValueError("commutes= is for a write")
    if "idempotency_window" in given and spec.effect != "idempotent":
        raise ValueError('idempotency_window= is for effect="idempotent"')
