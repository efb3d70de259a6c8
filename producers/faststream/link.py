"""A broker's own ways to Kafka. Under the test broker they are never opened, and it publishes."""

import asyncio
import contextlib
import logging
from collections.abc import Collection
from typing import Any

from aiokafka import ConsumerRecord, TopicPartition

from ...contracts.bounds import MAX_CALL_BYTES
from ...contracts.jsontext import printable
from ...contracts.messages import Call
from ...contracts.records import read_json
from ...infra.kafka.connection import SEND_SECONDS, Connection
from ...infra.kafka.names import Names
from ...infra.kafka.ranges import bounds, open_reader
from ...infra.kafka.sending import Record
from ...infra.kafka.topics import ensure_topics, follower_topics, partition_counts
from ...infra.settings import Settings
from ..client import Client
from ..outgoing import encode_call

log = logging.getLogger("toolrail")

GREETING_SECONDS = 5  # for a live worker to notice a new feed


class Link:
    def __init__(self, settings: Settings, sent_calls: Any, set_aside: Any) -> None:
        self._settings, self._names = settings, Names(settings.namespace)
        self._sent_calls, self._set_aside = sent_calls, set_aside
        self._exit, self._opening = contextlib.AsyncExitStack(), asyncio.Lock()
        self._client: Client | None = None
        self.is_open = False

    async def open(self, followed: Collection[str]) -> None:
        """Return once the live workers of these toolsets send their results to the feeds."""
        kafka = self._kafka = await self._exit.enter_async_context(Connection(self._settings))
        self.is_open, topics = True, follower_topics(self._names, followed)
        with kafka.explained():
            counts = await ensure_topics(kafka, topics, create=self._settings.create)
            feeds = [self._names.feed(toolset) for toolset in followed]
            if feeds and await self.toolsets_by_tool():
                await asyncio.gather(*(self._await_greeting(f, counts[f]) for f in feeds))

    async def close(self) -> None:
        self.is_open, self._client = False, None
        await self._exit.aclose()

    async def send(self, calls: list[Call]) -> None:
        """Return once Kafka has them."""
        if calls and self.is_open:
            await (await self._opened_client()).submit_many(calls)
        for call in () if self.is_open else calls:
            fields = read_json(encode_call(call, None)[0])
            await self._sent_calls.publish({k: v for k, v in fields.items() if v is not None})

    async def set_aside(self, record: ConsumerRecord, why: str) -> None:
        place = f"{record.topic}, partition {record.partition}, offset {record.offset}"
        headers, value = {"from": place, "why": printable(why)}, record.value or b""
        if not self.is_open:
            await self._set_aside.publish(value, headers=headers)
            return
        key = (record.key or b"")[: MAX_CALL_BYTES // 2]
        kept = Record(self._names.set_aside, 0, key, value[:MAX_CALL_BYTES], headers)
        if error := (await self._kafka.send([kept]))[0]:
            raise ConnectionError(f"Can't publish to {kept.topic}: {error!r}")
        log.error("the record of %s is set aside in %s. %s", place, kept.topic, headers["why"])

    async def toolsets_by_tool(self) -> dict[str, str]:
        if not await partition_counts(self._kafka, [self._names.catalog]):
            return {}
        return {entry.name: entry.toolset for entry in await (await self._opened_client()).tools()}

    async def last_sequence(self, group: str, partition: TopicPartition) -> int:
        async with asyncio.timeout(SEND_SECONDS):
            found = await self._kafka.admin.list_consumer_group_offsets(
                group, partitions=[partition]
            )
        metadata = found[partition].metadata if partition in found else ""
        return int(metadata) if metadata.isdigit() else 0

    async def _opened_client(self) -> Client:
        """Not at the start, which may come before the namespace's first worker."""
        async with self._opening:
            if not self._client:
                client = Client(kafka=self._settings.kafka, namespace=self._names.namespace)
                self._client = await self._exit.enter_async_context(client)
        return self._client

    async def _await_greeting(self, topic: str, partitions: int) -> None:
        """A worker that starts later looks for the topic before it runs a call."""
        reader = await open_reader(self._kafka, {topic: partitions})
        try:
            async with asyncio.timeout(GREETING_SECONDS):
                while not any(each.stop for each in (await bounds(reader)).values()):
                    await asyncio.sleep(0.05)
        except TimeoutError:
            log.warning("no worker writes to %s yet. If one runs, check its ACLs.", topic)
        finally:
            await self._kafka.stop_consumer(reader)
