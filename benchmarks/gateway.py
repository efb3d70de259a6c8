"""One gateway process's rate of writes, against the Python client's."""

import asyncio
import contextlib
import json
import re
from collections import defaultdict
from urllib.parse import urlsplit

from toolrail.ops.gateway.keys import Keys
from toolrail.producers.outgoing import new_id

from .callers.toolrail import request, sender
from .load import WORKS, sample
from .report import ratio, summed_up
from .rig import Rig, in_turns, warm_up

IN_FLIGHT, BATCH = 64, 100


@contextlib.asynccontextmanager
async def over_http(url, token):
    """It writes its own requests, since httpx would take more CPU than the gateway does."""
    address, idle = urlsplit(url), []

    async def send(calls):
        listed = [request(call) | {"id": new_id()} for call in calls]
        path, fields = ("", listed[0]) if len(calls) == 1 else ("/batch", {"calls": listed})
        body = json.dumps(fields)
        reader, writer = idle.pop()
        writer.write(
            f"POST /v1/calls{path}?wait=60 HTTP/1.1\r\nHost: {address.netloc}\r\n"
            f"Authorization: Bearer {token}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        size = int(re.search(rb"content-length: (\d+)", head)[1])
        answer = json.loads(await reader.readexactly(size))
        idle.append((reader, writer))
        return [each["output"] for each in answer.get("results", [answer])]

    idle += [
        await asyncio.open_connection(address.hostname, address.port) for _ in range(IN_FLIGHT)
    ]
    yield send
    for _, writer in idle:
        writer.close()


async def gateway(stack, plan):
    await warm_up(stack)
    async with Rig(stack) as rig:
        await rig.fleet(1)
        async with Keys(postgres=rig.addresses.postgres, namespace=rig.namespace) as keys:
            _, token = await keys.create(["submit"], rate="1000000/s")
        async with rig.client() as client, over_http(await rig.gateway(), token) as post:
            ways = {"client": sender(client), "gateway": post}
            cases, rates = [(way, n) for n in (1, BATCH) for way in ways], defaultdict(list)
            for way, batch in in_turns(cases, plan.rounds):
                options = {"in_flight": IN_FLIGHT * batch, "batch": batch, "ordered": False}
                taken = await sample(ways[way], WORKS["writes"], seconds=plan.seconds, **options)
                rates[way, batch].append(taken["rate"])
    for batch in (1, BATCH):
        ours, base = rates["gateway", batch], rates["client", batch]
        print(
            f"{IN_FLIGHT} requests of {batch} in flight: {summed_up(ours, ',.0f', '/s')}; "
            f"to the Python client {ratio(ours, base)}"
        )
