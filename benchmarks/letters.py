"""An outage's dead letters are listed, summed up and replayed, while live calls go on."""

import asyncio
import time

import psutil

from .bounds import watched
from .rig import Rig

LETTERS, KEYS, BATCH = 50_000, 5_000, 2_000
COMMANDS = ("summary", "list", "export", "replay --dry-run", "replay --yes --rate 2000")


async def command(rig, words):
    began, most = time.monotonic(), 0
    process = await rig.command("dlq", *words.split())
    watch, ended = psutil.Process(process.pid), asyncio.create_task(process.wait())
    while not (await asyncio.wait([ended], timeout=0.05))[0]:
        try:
            most = max(most, watch.memory_info().rss)
        except psutil.NoSuchProcess:
            await ended
    assert process.returncode == 0
    print(f"  dlq {words}: {time.monotonic() - began:.1f} s, {most / 1e6:.0f} MB")


async def die(client):
    for start in range(0, LETTERS, BATCH):
        results = await client.call_many(
            {"tool": "fail_once", "arguments": {"key": -1 - n % KEYS, "n": n}}
            for n in range(start, start + BATCH)
        )
        assert {result.status for result in results} == {"dead"}


async def letters(stack):
    async with Rig(stack) as rig:
        worker = await rig.worker()
        async with rig.client() as client:
            await die(client)
            done = "SELECT count(*) FROM {schema}.finished WHERE revision = 1"
            async with watched(client, worker, f"{LETTERS:,} dead letters"):
                for words in COMMANDS:
                    await command(rig, words)
                while await rig.sql(done) < LETTERS:
                    await asyncio.sleep(1)
