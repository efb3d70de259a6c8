"""Puts data/ on real servers, as if it had been written a minute ago."""

import contextlib
import json
import re
import secrets
import time
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import asyncpg
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.support.fleet import Fleet, until

DATA = Path(__file__).with_name("data")
ABOUT = json.loads((DATA / "about.json").read_text())
TOKEN = ABOUT["token"]  # of an API key that only the stored ledger knows

_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d")
# A column of seconds or milliseconds since 1970.
_EPOCH = re.compile(r"(?<=, )(\d{10})(?=(\d{3}|\.\d+)?[,)])")


def _age():
    return int(time.time()) - 60 - ABOUT["written_at"]


def _shifted(text, seconds):
    def date(match):
        return (datetime.fromisoformat(match[0]) + timedelta(seconds=seconds)).isoformat(match[1])

    return _EPOCH.sub(lambda match: str(int(match[1]) + seconds), _DATE.sub(date, text))


@contextlib.asynccontextmanager
async def released_fleet(addresses, folder):
    """A fleet with no worker yet. The folder store's runs are in `folder / "runs"`.

    It has a database of its own, but the stored namespace's name, which is part of stored hashes.
    """
    seconds = _age()
    for path in DATA.glob("runs/*/*"):
        copy = folder / path.relative_to(DATA)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(_shifted(path.read_text(), seconds))
    async with released_ledger(addresses.postgres, seconds) as url:
        fleet = Fleet(SimpleNamespace(kafka=addresses.kafka, postgres=url), folder)
        fleet.namespace = ABOUT["namespace"]
        async with fleet:
            await _load_topics(fleet, seconds)
            yield fleet


@contextlib.asynccontextmanager
async def released_ledger(url, seconds=None):
    """The URL of a new database with the stored ledger in it."""
    name, db = f"released_{secrets.token_hex(5)}", await asyncpg.connect(url)
    await db.execute(f"CREATE DATABASE {name}")
    try:
        url = f"{url.rpartition('/')[0]}/{name}"
        async with asyncpg.create_pool(url, min_size=1) as own:
            await own.execute(_shifted((DATA / "database.sql").read_text(), seconds or _age()))
        yield url
    finally:
        await db.execute(f"DROP DATABASE {name} WITH (FORCE)")
        await db.close()


async def _load_topics(fleet, seconds):
    async def leftovers_are_gone():
        return not any(name.startswith(fleet.namespace) for name in await admin.list_topics())

    async with fleet.kafka_admin() as admin:
        await fleet._delete_topics()
        await until(leftovers_are_gone)
        for name, topic in ABOUT["topics"].items():
            # Without its settings yet, by which the broker would put its own time on each record.
            await fleet.create_topic(name, topic["partitions"])
        producer = await fleet.producer()
        for record in map(json.loads, (DATA / "records.jsonl").read_text().splitlines()):
            sent = await producer.send_and_wait(
                record["topic"],
                _shifted(record["value"], seconds).encode(),
                key=None if record["key"] is None else record["key"].encode(),
                partition=record["partition"],
                timestamp_ms=record["timestamp_ms"] + seconds * 1000,
                headers=[(name, value.encode()) for name, value in record["headers"]],
            )
            assert sent.offset == record["offset"]
        await admin.alter_configs(
            [
                ConfigResource(ConfigResourceType.TOPIC, name, topic["configs"])
                for name, topic in ABOUT["topics"].items()
            ]
        )
