"""A shop whose tools note what they do, and go wrong as each test says."""

import asyncio
from collections import defaultdict

from tests.support.backup import restore
from tests.support.fleet import until
from toolrail.tools import Context, RetryPolicy, Toolset

RETRY = RetryPolicy(attempts=2, base=0.01)
UNDOS = {"reserve": "release", "charge": "refund"}


class Shop:
    """`troubles[tool]` has what its next attempts meet: an exception, an event or "defer"."""

    def __init__(self, fleet):
        self.fleet, self.did, self.began, self.tokens = fleet, [], [], {}
        self.troubles = defaultdict(list)
        self.toolset = Toolset("kit", partitions=4)
        for name in ("reserve", "release", "charge", "refund", "ship", "note"):
            self.add(name)

        @self.toolset.workflow(key="order:{order}")
        async def checkout(ctx: Context, order: str, pause: float = 0) -> str:
            await self.step(ctx, "reserve", order)
            await self.step(ctx, "charge", order)
            if pause:
                await ctx.sleep(pause)
            return await self.step(ctx, "ship", order)

    def add(self, name, toolset=None, **options):
        async def work(ctx: Context, order: str) -> str:
            self.began.append(name)
            trouble = self.troubles[name].pop(0) if self.troubles[name] else None
            if isinstance(trouble, BaseException):
                raise trouble
            if isinstance(trouble, asyncio.Event):
                await trouble.wait()
            self.did.append(name if order == "A" else f"{name} {order}")
            self.tokens[name] = ctx.completion_token
            return ctx.defer() if trouble == "defer" else f"{name} done"

        options = {"key": "order:{order}", "retry": RETRY} | options
        (toolset or self.toolset).write(name=name, **options)(work)

    def step(self, ctx, tool, order="A"):
        undo = {"tool": UNDOS[tool], "arguments": {"order": order}} if tool in UNDOS else None
        return ctx.call(tool, {"order": order}, undo=undo)

    def flow(self, function, key="order:A", **options):
        """Declare a workflow with no arguments."""
        return self.toolset.workflow(key=key, **options)(function)

    async def open(self, **settings):
        self.worker = await self.fleet.serve(self.toolset, **settings)
        self.client, self.admin = await self.fleet.client(), await self.fleet.admin()
        return self

    async def restart(self):
        await self.worker.__aexit__(None, None, None)
        self.worker = await self.fleet.serve(self.toolset)

    async def go_back(self, backup):
        await self.worker.__aexit__(None, None, None)
        await restore(self.fleet, backup)
        self.worker = await self.fleet.serve(self.toolset)
        await self.fleet.holds("EXISTS (SELECT FROM {schema}.calls)")
        await self.fleet.sql("DELETE FROM {schema}.lost_attempts")  # its process lives on

    async def checkout(self, id="w", **arguments):
        return await self.client.submit("checkout", {"order": "A"} | arguments, id=id)

    async def reach(self, id, state):
        query = "(SELECT state = $2 FROM {schema}.every_call WHERE id = $1)"
        await self.fleet.holds(query, id.encode(), state)

    async def has_begun(self, tool):
        await until(lambda: tool in self.began)

    async def pass_time(self, seconds):
        await self.fleet.sql(self.admin._ledger.sql.move_timers, "kit", seconds)
