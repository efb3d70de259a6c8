"""How long the console's pages take with a million finished calls and an outage's letters."""

import statistics
import time

import httpx

from toolrail.ops.gateway.keys import Keys

from .history import fill
from .letters import LETTERS, command, die
from .rig import Rig

FINISHED, ROUNDS = 1_000_000, 5
PAGES = (
    *("/", "/?window=7d", "/approvals", "/tools", "/tools?name=timed_write"),
    *("/calls", "/calls?outcome=failed", "/calls?code=none", "/calls?tool=timed_write"),
    *("/calls?state=running", "/search?q=17", "/lane?toolset=bench&key=k:17", "/run?id=none"),
    *("/call?toolset=bench&id={id}", "/dead-letters", "/dead-letters/replay"),
)


async def pages(stack):
    async with Rig(stack) as rig:
        await fill(rig, FINISHED)
        await rig.fleet(1)
        async with rig.client() as client:
            await die(client)
        await rig.sql("VACUUM ANALYZE {schema}.calls")
        id = (await rig.sql("SELECT id FROM {schema}.calls LIMIT 1")).decode()
        async with Keys(postgres=rig.addresses.postgres, namespace=rig.namespace) as keys:
            _, token = await keys.create(["operate", "approve"])
        print(f"{FINISHED:,} finished calls and {LETTERS:,} letters; the median of {ROUNDS}")
        async with httpx.AsyncClient(base_url=await rig.gateway(), timeout=60) as http:
            await http.post("/login", data={"key": token})
            for path in PAGES:
                taken = [await seconds(http, path.format(id=id)) for _ in range(ROUNDS)]
                print(f"  {path}: {statistics.median(taken) * 1000:,.0f} ms")
        await command(rig, "list")


async def seconds(http, path):
    began = time.monotonic()
    (await http.get(path, follow_redirects=True)).raise_for_status()
    return time.monotonic() - began
