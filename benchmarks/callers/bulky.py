"""Keeps large calls in flight, for the seconds of its argument, and then waits for the rest."""

import asyncio
import secrets
import sys
import time

import uvloop

from toolrail.producers import Client

IN_FLIGHT, BYTES, TOOL_MS = 1_000, 400_000, 1_000


async def main(seconds):
    text, end = secrets.token_urlsafe(BYTES)[:BYTES], time.monotonic() + seconds

    async def keep_sending(key):
        while True:
            result = await client.call("bulky", {"key": key, "text": text, "ms": TOOL_MS})
            assert result.output == BYTES, result
            if time.monotonic() > end:
                return

    async with Client() as client:
        await asyncio.gather(*(keep_sending(-1 - n) for n in range(IN_FLIGHT)))


if __name__ == "__main__":
    uvloop.run(main(float(sys.argv[1])))
