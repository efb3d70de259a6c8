"""A tool's options as plain data: as the ledger keeps them, and as the core takes them."""

from typing import Any

from ..tools.checks import bounded
from ..tools.limits import interval_seconds
from ..tools.tool import Tool
from .core.rules import BreakerRule, LimitRule, RetryRule, Rule, ToolRules

_LIMIT_FIELDS = ("name", "rate", "burst", "concurrency", "per")


def policy_of(tool: Tool) -> dict[str, Any]:
    """What an operator, who lacks the tool's code, needs of its options."""
    return {
        "limits": [{name: getattr(each, name) for name in _LIMIT_FIELDS} for each in tool.limits],
        "breaker": tool.breaker and vars(tool.breaker),
        "idempotency_window": tool.idempotency_window,
        "timeout": tool.timeout,
        "commutes": tool.commutes,
        "reconciles": bool(tool.reconcile) or tool.commits_apart,
    }


def limits_in(tool: str, policy: dict[str, Any]) -> tuple[Rule, ...]:
    """Its limits, and then its breaker."""
    rules: list[Rule] = [
        LimitRule(
            each["name"],
            each["per"] and ("principal" if "{principal.id}" in each["per"] else "tenant"),
            each["rate"] and interval_seconds(each["rate"]),
            each["burst"],
            each["concurrency"],
        )
        for each in policy["limits"]
    ]
    if breaker := policy["breaker"]:
        rules.append(BreakerRule(tool, breaker["failures"], breaker["cooldown"]))
    return tuple(rules)


def rules_of(tool: Tool) -> ToolRules:
    spec, retry = tool.spec, tool.retry
    return ToolRules(
        name=spec.name,
        effect=spec.effect,
        retry=RetryRule(retry.attempts, bounded(retry.base), bounded(retry.cap)),
        limits=limits_in(spec.name, policy_of(tool)),
        holds_key=spec.on_dead == "hold",
        fallback=tool.fallback,
        cache_seconds=tool.cache,
        timeout=tool.timeout,
        reconciles=bool(tool.reconcile) or tool.commits_apart,
    )
