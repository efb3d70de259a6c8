"""toolrail's caller: a `call` from each of many tasks, or `call_many` for a batch."""

import uvloop

from toolrail.producers import Client

from . import take_samples


def request(call):
    arguments = {"key": call.key, "n": call.n, "ms": call.ms}
    if call.is_flow:
        return {"tool": "flow", "arguments": arguments}
    if call.other is not None:
        return {"tool": "timed_pair", "arguments": arguments | {"other": call.other}}
    return {"tool": "timed_write" if call.write else "timed_read", "arguments": arguments}


def sender(client):
    async def send(calls):
        if len(calls) == 1:
            return [(await client.call(**request(calls[0]))).output]
        return [result.output for result in await client.call_many(map(request, calls))]

    return send


async def main():
    async with Client() as client:

        async def prepare(work, **knobs):
            return sender(client)

        await take_samples(prepare)


if __name__ == "__main__":
    uvloop.run(main())
