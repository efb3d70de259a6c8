"""The shop as the demo's workers run it: timed, slowed down, and with an unreliable mailer."""

import asyncio
import functools
import os
import time
from pathlib import Path
from typing import Any

from ...tools import Context, Principal, RetryPolicy, Toolset, TryAgain
from ...tools.autonomy import Autonomy
from ...tools.shop import shop
from ...tools.tool import Tool
from .logbook import FOLDER_VARIABLE, Attempt, Logbook
from .script import ATTEMPT_SECONDS, CUSTOMER, UNREACHABLE_ORDER


async def _attempt(tool: Tool, ctx: Context, sent: dict[str, Any]) -> Any:
    logbook = Logbook(Path(os.environ[FOLDER_VARIABLE]))
    start, ok = time.monotonic(), False
    try:
        await asyncio.sleep(ATTEMPT_SECONDS)
        if tool.spec.name == "notify_customer":
            _upset_mail(logbook, ctx, sent["order_id"])
        arguments, _ = tool.bind(sent, ctx.principal)
        output = await tool.invoke(ctx, arguments)
        ok = True
        return output
    finally:
        logbook.add(Attempt(ctx.call_id, os.getpid(), start, time.monotonic(), ok))


def _upset_mail(logbook: Logbook, ctx: Context, order_id: str) -> None:
    if logbook.mail_is_mended.exists():
        return
    if order_id == UNREACHABLE_ORDER:
        raise TryAgain("the mail service is down")
    if ctx.attempt == 1:
        raise TryAgain("the mail service is busy")


def _autonomy(principal: Principal | None, arguments: dict[str, Any], ctx: Context) -> Autonomy:
    return "auto" if principal == CUSTOMER else "confirm"


def _preview(principal: Principal | None, arguments: dict[str, Any], ctx: Context) -> str:
    return f"Refund ${arguments['cents'] / 100:.2f} of order {arguments['order_id']}."


def _watched(toolset: Toolset) -> Toolset:
    watched = Toolset(toolset.name, lifespan=toolset.open)
    for tool in toolset.tools.values():
        watched.add(
            name=tool.spec.name,
            description=tool.spec.description,
            schema=tool.spec.input_schema,
            handler=functools.partial(_attempt, tool),
            effect=tool.spec.effect,
            key=tool.spec.keys or None,
            authorize=tool.authorize,
            autonomy=_autonomy if tool.spec.name == "refund_order" else "auto",
            preview=_preview if tool.spec.name == "refund_order" else None,
            retry=RetryPolicy(attempts=3, base=0.3, cap=0.3),
        )
    return watched


watched_shop = _watched(shop)
