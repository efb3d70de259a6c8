"""A FastStream broker whose start, sends and stop all end in bounded time."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError, TopicAuthorizationFailedError
from faststream import AckPolicy
from faststream.kafka import KafkaBroker

from ..errors import Unreachable
from ..settings import Settings
from .probe import probe
from .security import Security

KAFKA_ERRORS = (KafkaError, OSError)

CONNECT_SECONDS = 6  # a command should say within seconds that the address is wrong
SEND_SECONDS = 15  # long enough for the election of a new leader
STOP_SECONDS = 2  # in an outage aiokafka would wait for ever


class Record(NamedTuple):
    topic: str
    partition: int
    key: bytes
    value: bytes | None
    headers: dict[str, str] | None = None  # the outbox does not keep them


class Connection:
    """One producer, one admin client, and any consumers."""

    def __init__(self, settings: Settings, *, ordered: bool = False) -> None:
        """With `ordered`, a partition takes no record before those that were sent earlier."""
        servers = settings.kafka_servers
        self.address = ",".join(servers)
        self.security = Security(settings)
        self._ordered = ordered
        self._producer: Any = None
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by topic
        self._broker = KafkaBroker(
            servers,
            security=self.security.for_faststream,
            sasl_oauth_token_provider=self.security.tokens,
            client_id="toolrail",
            acks="all",
            enable_idempotence=ordered,
            max_batch_size=256 * 1024,
            request_timeout_ms=SEND_SECONDS * 1000,
            metadata_max_age_ms=5000,  # how soon added partitions are seen
            allow_auto_create_topics=False,
            apply_types=False,
            logger=None,
        )

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.stop()

    async def start(self) -> None:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await probe(self.address, self.security, ordered=self._ordered)
                await self._broker.connect()
                self._producer = self._started_producer()
        except (*KAFKA_ERRORS, ValueError) as error:
            await self.stop()
            if isinstance(error, Unreachable):
                raise
            raise Unreachable(
                f"Can't reach Kafka at {self.address}. Check TOOLRAIL_KAFKA, or run `toolrail up`."
            ) from None

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (GroupAuthorizationFailedError, TopicAuthorizationFailedError) as error:
            raise Unreachable(
                f"Kafka's ACLs refuse this user: {error!r}. docs/deploy.md lists those it needs."
            ) from error
        except KafkaError as error:
            raise Unreachable(f"Kafka at {self.address} failed: {error!r}") from error

    @property
    def admin(self) -> Any:
        return self._broker.config.admin_client

    async def consumer(self, *topics: str, **options: Any) -> AIOKafkaConsumer:
        """Start a consumer for the caller to poll.

        A FastStream handler would skip a batch that fails to parse, and sleep between polls.
        """
        subscriber = self._broker.subscriber(
            *topics,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=100,  # a seek waits for the fetch that is under way
            ack_policy=AckPolicy.MANUAL if topics else AckPolicy.ACK,
            no_reply=True,
            **options,
        )
        await subscriber.start()
        return subscriber.consumer

    async def send(self, records: Iterable[Record]) -> list[BaseException | None]:
        """Send in order, and give for each record None once it is stored, or else its error.

        A record with an error may still be stored, even later.
        """
        records = list(records)
        topics = {record.topic for record in records}
        if len(topics) < 2:
            return await self._send_to_one(records) if records else []
        # Apart, since a topic that was deleted holds its records up until they time out.
        parts = [self._send_to_one([r for r in records if r.topic == topic]) for topic in topics]
        errors = dict(zip(topics, map(iter, await asyncio.gather(*parts)), strict=True))
        return [next(errors[record.topic]) for record in records]

    async def _send_to_one(self, records: list[Record]) -> list[BaseException | None]:
        acks: list[asyncio.Future[Any]] = []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SEND_SECONDS):
                # Concurrent sends would pass each other when a batch fills.
                async with self._turns[records[0].topic]:
                    for record in records:
                        acks.append(await self._hand_over(record))
                for ack in acks:
                    if not ack.done():
                        with contextlib.suppress(KafkaError):
                            await ack
        errors = [ack.exception() if _settled(ack) else TimeoutError() for ack in acks]
        return errors + [TimeoutError()] * (len(records) - len(acks))

    async def _hand_over(self, record: Record) -> asyncio.Future[Any]:
        try:
            try:
                return await self._publish(record)
            except AssertionError:  # that the partition exists, and it may have just been added
                await self._producer.client.force_metadata_update()
                return await self._publish(record)
        except (*KAFKA_ERRORS, AssertionError) as error:
            refused: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
            refused.set_exception(error)
            return refused

    async def _publish(self, record: Record) -> asyncio.Future[Any]:
        """Straight to the producer, since FastStream's `publish` costs four times as much."""
        topic, partition, key, value, headers = record
        encoded = [(name, text.encode()) for name, text in headers.items()] if headers else None
        ack: asyncio.Future[Any] = await self._producer.send(
            topic, value, key, partition, headers=encoded
        )
        return ack

    def _started_producer(self) -> Any:
        state = getattr(self._broker.config.producer, "_producer", None)
        return state.producer if state else None

    async def stop(self) -> None:
        consumers = [getattr(each, "consumer", None) for each in self._broker.subscribers]
        producer = self._started_producer()
        try:
            async with asyncio.timeout(STOP_SECONDS):
                await self._broker.stop()
        except KAFKA_ERRORS:
            for consumer in filter(None, consumers):
                await _abandon(consumer._client, consumer._coordinator, consumer._fetcher)
            if producer:
                await _abandon(producer.client, producer._sender)
            await self._broker.config.admin.disconnect()


def _settled(ack: asyncio.Future[Any]) -> bool:
    return ack.done() and not ack.cancelled()


async def _abandon(client: Any, *parts: Any) -> None:
    """End the tasks of an aiokafka client that could not stop by itself."""
    for part in filter(None, parts):
        for task in vars(part).values():
            if isinstance(task, asyncio.Task):
                task.cancel()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(client.close(), STOP_SECONDS)
