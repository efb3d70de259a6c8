"""A gateway process, its keys, and a toolset behind it."""

import asyncio
import re
from collections import defaultdict
from typing import Any

import httpx
import pytest_asyncio

from tests.support.fleet import Fleet, until
from toolrail.ops.gateway.keys import Keys
from toolrail.tools import Context, Limit, RetryPolicy, ToolError, Toolset, TryAgain


class Till:
    def __init__(self):
        self.paid, self.down = [], set()
        self.gates = defaultdict(asyncio.Event)
        self.toolset = till = Toolset("till", partitions=2)

        def above_fifty(principal, arguments, ctx):
            cents = arguments["cents"]
            return "escalate" if cents > 50_000 else "confirm" if cents > 5000 else "auto"

        @till.write(
            key="order:{order}",
            autonomy=above_fifty,
            preview=lambda who, given, ctx: f"Refund {given['cents']} cents of {given['order']}.",
            retry=RetryPolicy(attempts=2, base=0),
            limits=[Limit("payments", rate="1000/s", burst=100, concurrency=50)],
            sensitive=["card"],
        )
        async def refund(order: str, cents: int = 1, card: str = "") -> dict[str, Any]:
            """Pay back part of an order."""
            if order in self.down:
                raise TryAgain("The provider is down.")
            if cents < 0:
                raise RuntimeError("for the operator only")
            if cents == 0:
                raise ToolError("nothing_to_refund", "Give an amount.")
            self.paid.append((order, cents))
            return {"cents": cents, "card": card}

        @till.write(key="order:{order}", retry=RetryPolicy(base=0))
        async def hold(ctx: Context, order: str) -> str:
            """Fail once, and then wait for the order's gate."""
            if ctx.attempt == 1:
                raise TryAgain("busy")
            await self.gates[order].wait()
            return "released"

        @till.read(tags=["harmless"])
        async def echo(ctx: Context, value: Any = None) -> dict[str, Any]:
            """Give back the value and the principal."""
            return {"value": value, "principal": ctx.principal}


class Front:
    def __init__(self, fleet, till=None):
        self.fleet, self.till = fleet, till or Till()

    async def open(self, **settings):
        fleet = self.fleet
        self.process = await fleet.start("serve", "--port", "0", **settings)
        await self.process.logged("ready:")
        self.url = re.search(r"http://[\d.:]+", self.process.log.partition("ready:")[2])[0]
        keys = Keys(postgres=fleet.postgres, namespace=fleet.namespace)
        self.keys = await fleet._exit.enter_async_context(keys)
        self.anyone = self.holding(None)
        return self

    def holding(self, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        http = Http(base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False)
        http.token = token
        self.fleet._exit.push_async_callback(http.aclose)
        return http

    async def key(self, *roles, **options):
        key, token = await self.keys.create(roles, **options)
        http = self.holding(token)
        http.key = key
        return http


class Http(httpx.AsyncClient):
    async def submit(self, id, tool="refund", *, wait=60, run_id=None, **arguments):
        call = {"id": id, "tool": tool, "arguments": arguments, "run_id": run_id}
        return await self.post("/v1/calls", params={"wait": wait}, json=call)

    async def reach(self, id, state):
        async def reached():
            return (await self.get(f"/v1/calls/till/{id}")).json().get("state") == state

        await until(reached)

    async def result(self, id):
        return (await self.get(f"/v1/calls/till/{id}?wait=60")).json()


def problem(response):
    assert response.headers["content-type"] == "application/problem+json", response.text
    body = response.json()
    assert (body["status"], bool(body["title"] and body["detail"])) == (response.status_code, True)
    return response.status_code, body["code"]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def front(stack, tmp_path_factory):
    """A worker and a gateway for a whole module. A test has tenants of its own."""
    async with Fleet(stack.running() or stack.up(), tmp_path_factory.mktemp("front")) as fleet:
        front = Front(fleet)
        await fleet.serve(front.till.toolset)
        yield await front.open()
