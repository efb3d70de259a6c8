"""Sends large calls whose tool answers none until all have been in flight for a while."""

import asyncio
import secrets
import tempfile
from pathlib import Path

import uvloop

from toolrail.producers import Client

IN_FLIGHT, BYTES, HOLD_SECONDS = 1_000, 400_000, 10


async def main(go):
    arguments = {"text": secrets.token_urlsafe(BYTES)[:BYTES], "go": str(go)}
    async with Client() as client:
        pendings = [
            await client.submit("bulky", arguments | {"key": -1 - n}) for n in range(IN_FLIGHT)
        ]
        await asyncio.sleep(HOLD_SECONDS)
        go.touch()
        for pending in pendings:
            assert (result := await pending.result()).output == BYTES, result


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(main(Path(folder, "go")))
