"""Tools with secrets and every ending, and a search of all that toolrail has written."""

import asyncio
import base64
import contextlib
import re
from collections import defaultdict

from pydantic import SecretStr

from toolrail.tools import Context, RetryPolicy, ToolError, Toolset, TryAgain


class Vault:
    def __init__(self, sensitive=("card",)):
        self.charged, self.is_down, self.tokens = [], True, asyncio.Queue()
        self.gates = defaultdict(asyncio.Event)
        # Words that a tool wrote before a field was sensitive are not searched for its values.
        preview = "Charge {card} for {note}." if sensitive else "Charge."
        self.toolset = vault = Toolset("vault", partitions=2)

        @vault.write(
            key="order:{order}",
            sensitive=sensitive,
            retry=RetryPolicy(attempts=2, base=0),
            autonomy=lambda who, given, ctx: "confirm" if given["way"] == "ask" else "auto",
            preview=lambda who, given, ctx: preview.format(**given),
        )
        async def charge(ctx: Context, order: str, card: str, way: str = "", note: str = ""):
            await ctx.progress(message=f"Charging {card} for {note}")
            if way == "refuse":
                raise ToolError("declined", f"{card} for {note}", details={"tried": [card, note]})
            if way == "crash":
                raise RuntimeError(f"{card} for {note}")
            if way == "busy" and self.is_down:
                raise TryAgain(f"{card} for {note}")
            if way == "hold":
                await self.gates[order].wait()
            self.charged.append((order, card))
            if way == "defer":
                self.tokens.put_nowait(ctx.completion_token)
                return ctx.defer(timeout=60)
            return {"note": note} | ({"said": f"Paid by {card}"} if way == "echo" else {})

        @vault.write(key="order:{order}", dedupe=60, sensitive=sensitive)
        async def top_up(order: str, card: str) -> None:
            self.charged.append((order, card))

        @vault.read
        async def sign_in(password: SecretStr) -> int:
            return len(password.get_secret_value())

        @vault.write(key=["order:{order}", "order:{other}"])
        async def merge(order: str, other: str, note: str) -> str:
            return note

        @vault.workflow(key="order:{order}", sensitive=sensitive)
        async def checkout(ctx: Context, order: str, card: str, way: str = "", note: str = ""):
            paid = {"order": order, "card": card, "note": note}
            await ctx.call("charge", paid, undo={"tool": "charge", "arguments": paid})
            await ctx.sleep(0.3)  # so that it is run again from its journal
            await ctx.call("charge", paid | {"way": way})


async def ledger_text(fleet):
    """Every table, with bytea in hex."""
    tables = await fleet.sql("SELECT tablename FROM pg_tables WHERE schemaname = '{schema}'")
    return {
        name: " ".join(
            row[0] for row in await fleet.sql(f"SELECT t::text FROM {{schema}}.{name} t")
        )
        for (name,) in tables
    }


async def topics_text(fleet):
    async with fleet.kafka_admin() as admin:
        names = [each for each in await admin.list_topics() if each.startswith(fleet.namespace)]
    suffixes = [name.partition(".")[2] for name in names]
    return {each: str(await fleet.dump(each, read=_whole)) for each in suffixes}


def _whole(record):
    return record.key, record.value, record.headers


def places_with(mark, texts):
    """Those that have it in plain, in hex or in base64, or in one of those inside another."""
    return sorted(name for name, text in texts.items() if _has(mark.encode(), text.encode(), 3))


def _has(mark, text, depth):
    if mark in text:
        return True
    inner = []
    for run in re.findall(rb"[A-Za-z0-9+/]{16,}", text) if depth else ():
        for digits in re.findall(rb"[0-9a-f]{16,}", run):
            inner += [bytes.fromhex(_even(digits[n:]).decode()) for n in (0, 1)]
        for start in range(4):
            with contextlib.suppress(ValueError):
                inner.append(base64.b64decode(run[start:] + b"=="))
    return bool(inner) and _has(mark, b" ".join(inner), depth - 1)


def _even(digits):
    return digits[: len(digits) // 2 * 2]
