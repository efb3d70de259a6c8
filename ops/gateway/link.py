"""The gateway's side of Kafka, which it can start without."""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator

from aiokafka import TopicPartition
from pydantic import ValidationError

from ...contracts.aliases import with_real_names
from ...contracts.messages import Call, Notice
from ...contracts.names import tool_name
from ...infra.errors import ToolrailError
from ...infra.kafka.connection import KAFKA_ERRORS, SEND_SECONDS, Connection
from ...infra.kafka.names import Names
from ...infra.kafka.topics import ensure_topics, partition_counts, shared_topics
from ...infra.retrying import retrying
from ...producers import Client
from .problems import RETRY_SOON, Problem
from .settings import GatewaySettings

MAX_UNREAD_NOTICES = 100  # for one follower. Notices are best effort.


class Sender(Client):
    def toolset_of(self, call: Call) -> str | None:
        found = self._catalog.find(tool_name(call.tool), call.tool_version)
        return found[0].toolset if found else None

    def with_real_names(self, call: Call) -> Call:
        """For the fields that `/v1/tools` gives under aliases in a dialect."""
        name = tool_name(call.tool)
        if name not in self._catalog.aliased or not (
            found := self._catalog.find(name, call.tool_version)
        ):
            return call
        arguments = with_real_names(found[0].input_schema, call.arguments)
        return call.model_copy(update={"arguments": arguments})

    def sealing_key_of(self, call: Call) -> str | None:
        return self._catalog.sealing_keys.get(tool_name(call.tool))


class Follower:
    def __init__(self) -> None:
        self.notices = deque[Notice](maxlen=MAX_UNREAD_NOTICES)
        self.news = asyncio.Event()


class Link:
    """It reads every notice, since a call may be followed here that another gateway sent."""

    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._names = Names(settings.namespace)
        self._sender: Sender | None = None
        self._followers = defaultdict[tuple[str, str], set[Follower]](set)
        self.tried = asyncio.Event()

    @property
    def sender(self) -> Sender:
        if self._sender is None:
            raise not_sent()
        return self._sender

    @contextlib.contextmanager
    def following(self, toolset: str, id: str) -> Iterator[Follower]:
        """It gets the notices of every tenant's call with this id."""
        followers, follower = self._followers[toolset, id], Follower()
        followers.add(follower)
        try:
            yield follower
        finally:
            followers.remove(follower)
            if not followers:
                del self._followers[toolset, id]

    async def run(self) -> None:
        async for attempt in retrying(ToolrailError, *KAFKA_ERRORS, what="send calls", base=0.5):
            with attempt:
                await self._serve()
            self.tried.set()

    async def _serve(self) -> None:
        kafka, topic = Connection(self._settings), self._names.notices
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(kafka)
            await ensure_topics(kafka, shared_topics(self._names), create=self._settings.create)
            async with asyncio.timeout(SEND_SECONDS):
                count = (await partition_counts(kafka, [topic]))[topic]
                partitions = [TopicPartition(topic, number) for number in range(count)]
                consumer = await kafka.consumer(partitions=partitions)
                await consumer.seek_to_end()
            sender = Sender(kafka=kafka.address, namespace=self._names.namespace)
            self._sender = await stack.enter_async_context(sender)
            stack.callback(setattr, self, "_sender", None)
            self.tried.set()
            while True:
                async for attempt in retrying(*KAFKA_ERRORS, ValueError, what=f"read {topic}"):
                    with attempt:
                        fetched = await consumer.getmany(timeout_ms=60_000)
                for records in fetched.values() if self._followers else ():
                    for record in records:
                        self._hand_out(record.value or b"")

    def _hand_out(self, value: bytes) -> None:
        with contextlib.suppress(ValidationError):
            notice = Notice.model_validate_json(value)
            for follower in self._followers.get((notice.toolset, notice.id), ()):
                follower.notices.append(notice)
                follower.news.set()


def not_sent(silent: str = "Kafka") -> Problem:
    detail = f"{silent} does not answer. This request did nothing, but an earlier one may have."
    return Problem(503, "unavailable", detail, RETRY_SOON, may_have_been_sent=False)


def not_confirmed() -> Problem:
    detail = "Kafka did not confirm it. It may have been sent: send the same again."
    return Problem(503, "unavailable", detail, RETRY_SOON, may_have_been_sent=True)
