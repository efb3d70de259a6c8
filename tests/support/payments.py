"""Tools that take time, and that do as each test says."""

import asyncio
from collections import defaultdict

from tests.support.fleet import until
from toolrail.tools import Applied, Context, NotApplied, RetryPolicy, Toolset

TIMEOUT = 0.5  # of the tools that reconcile


class Payments:
    """An attempt takes the next of its call's `steps`, and a question the next of its `findings`.

    A step is "defer", "overdue", an event to wait for, an exception, an output, or a tuple of them.
    """

    def __init__(self, fleet):
        self.fleet, self.ran, self.asked, self.tokens = fleet, [], [], {}
        self.steps, self.findings = defaultdict(list), defaultdict(list)
        self.toolset = pay = Toolset("kit", partitions=2)

        async def charge(ctx: Context, order: str):
            self.ran.append(ctx.call_id)
            assert self.tokens.setdefault(ctx.call_id, ctx.completion_token) == ctx.completion_token
            steps = self.steps[ctx.call_id]
            return await _take(ctx, steps.pop(0) if steps else "plain")

        async def ask(ctx, arguments):
            self.asked.append((ctx.call_id, arguments["order"], asyncio.get_running_loop().time()))
            findings = self.findings[ctx.call_id]
            return await _take(ctx, findings.pop(0) if findings else NotApplied())

        options = {"key": "{order}", "retry": RetryPolicy(attempts=3, base=0.01)}
        asks = {"reconcile": ask, "timeout": TIMEOUT, **options}
        pay.write(**options)(charge)
        pay.write(name="push", effect="idempotent", **options)(charge)
        pay.write(name="book", effect="transactional", **options)(charge)
        pay.write(name="hold", on_dead="hold", **options)(charge)
        pay.read(name="look", **options)(charge)
        pay.write(name="asking", **asks)(charge)
        pay.write(name="asking_push", effect="idempotent", **asks)(charge)

    async def open(self, **settings):
        self.worker = await self.fleet.serve(self.toolset, **settings)
        self.client, self.admin = await self.fleet.client(), await self.fleet.admin()
        return self

    async def stop(self):
        await self.worker.__aexit__(None, None, None)

    async def submit(self, id, *steps, tool="charge", order="A", findings=(), **options):
        self.steps[id] += steps
        self.findings[id] += findings
        return await self.client.submit(tool, {"order": order}, id=id, **options)

    async def end(self, id, *steps, **options):
        return said(await (await self.submit(id, *steps, **options)).result())

    async def reach(self, id, state):
        query = "(SELECT state = $2 FROM {schema}.every_call WHERE id = $1)"
        await self.fleet.holds(query, id.encode(), state)

    async def started(self, id):
        await until(lambda: id in self.tokens)

    async def waits(self, id):
        return [wait.reason for wait in (await self.admin.story(id)).waits]


async def _take(ctx, step):
    if isinstance(step, tuple):
        return [await _take(ctx, each) for each in step][-1]
    if isinstance(step, asyncio.Event):
        return await step.wait()
    if isinstance(step, BaseException):
        raise step
    if step in ("defer", "overdue"):
        return ctx.defer(timeout=3600 if step == "defer" else 0.01)
    return await step(ctx) if callable(step) else step


def said(result):
    return result.status, result.error.code if result.error else result.output, result.applied


APPLIED = Applied("found")
