"""A FastStream broker whose start, sends and stop all end in bounded time."""

import asyncio
import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any, Self

from aiokafka import AIOKafkaConsumer
from aiokafka.client import CoordinationType
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    KafkaConnectionError,
    KafkaError,
    NodeNotReadyError,
    TopicAuthorizationFailedError,
    UnknownMemberIdError,
    for_code,
)
from aiokafka.protocol.api import Request
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.group import LeaveGroupRequest
from faststream import AckPolicy
from faststream.kafka import KafkaBroker, TopicPartition

from ..errors import Unreachable
from ..settings import Settings
from . import aiokafka_fixes
from .probe import probe
from .security import Security
from .sending import Errors, Failed, Record, Sending

KAFKA_ERRORS = (KafkaError, OSError)

CONNECT_SECONDS = 6  # a command should say within seconds that the address is wrong
SEND_SECONDS = 15  # long enough for the election of a new leader
STOP_SECONDS = 2  # in an outage aiokafka would wait for ever


class Connection:
    """One producer, one admin client, and any consumers."""

    def __init__(
        self, settings: Settings, *, ordered: bool = False, small_first: bool = False
    ) -> None:
        """With `ordered`, a partition takes no record before those that were sent earlier.

        With `small_first` there is one exception: a small record passes large ones of other keys.
        """
        servers = settings.kafka_servers
        self.address = ",".join(servers)
        self.security = Security(settings)
        self._ordered, self._small_first = ordered, small_first
        self._sending: Sending | None = None
        self._subscribers: set[Any] = set()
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
            allow_auto_create_topics=False,  # for FastStream. aiokafka_fixes has aiokafka's part.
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
                await aiokafka_fixes.connect(self._broker)
                producer = aiokafka_fixes.producer_of(self._broker)
                self._sending = Sending(
                    producer, ordered=self._ordered, small_first=self._small_first
                )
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
            raise Unreachable(refused_by_acl(error)) from error
        except KafkaError as error:
            raise Unreachable(f"Kafka at {self.address} failed: {error!r}") from error

    @property
    def admin(self) -> Any:
        return self._broker.config.admin_client

    async def ask(self, request: Request) -> Any:
        """The answer of any broker that is up.

        aiokafka would try only one, and a cluster goes on listing a dead broker for some seconds.
        """
        client = aiokafka_fixes.admin_client_of(self._broker)
        nodes = [broker.nodeId for broker in client.cluster.brokers()]
        last, *others = random.sample(nodes, len(nodes)) or [None]
        async with asyncio.timeout(SEND_SECONDS):
            for node in others:
                with contextlib.suppress(NodeNotReadyError, KafkaConnectionError):
                    return await client.send(node, request)
            return await client.send(last, request)

    async def remove_member(self, group: str, member: str) -> None:
        """Leave a group in a dead member's name, so that its partitions move at once."""
        async with asyncio.timeout(SEND_SECONDS):
            answer = await self.ask(FindCoordinatorRequest(group, CoordinationType.GROUP))
            if not answer.error_code:
                client = aiokafka_fixes.admin_client_of(self._broker)
                answer = await client.send(answer.coordinator_id, LeaveGroupRequest(group, member))
        if answer.error_code not in (0, UnknownMemberIdError.errno):
            raise for_code(answer.error_code)(group)

    @property
    def has_gap(self) -> bool:
        """Once Kafka has refused a batch, an ordered producer's numbering is broken for good."""
        return self._sending is not None and self._sending.refused

    async def consumer(
        self, *topics: str, partitions: Iterable[Any] = (), **options: Any
    ) -> AIOKafkaConsumer:
        """Start a consumer for the caller to poll.

        A FastStream handler would skip a batch that fails to parse, and sleep between polls.
        """
        subscriber = self._broker.subscriber(
            *topics,
            partitions=[TopicPartition(each.topic, each.partition) for each in partitions],
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=100,  # a seek waits for the fetch that is under way
            ack_policy=AckPolicy.MANUAL if topics else AckPolicy.ACK,
            no_reply=True,
            persistent=False,
            **options,
        )
        self._subscribers.add(subscriber)
        try:
            await subscriber.start()
        except BaseException:
            if subscriber.consumer:  # or it might yet join its group, and hold partitions
                await self.stop_consumer(subscriber.consumer)
            raise
        return subscriber.consumer

    async def stop_consumer(self, consumer: AIOKafkaConsumer) -> None:
        """Stop it within seconds. It leaves its group, unless Kafka does not answer."""
        for subscriber in [each for each in self._subscribers if each.consumer is consumer]:
            self._release(subscriber)
        # In a task, since aiokafka's `stop` can swallow a cancellation, and raise one of its own.
        stopping = asyncio.create_task(consumer.stop())
        try:
            await asyncio.wait([stopping], timeout=STOP_SECONDS)
        finally:
            if stopping.cancel() or stopping.cancelled() or stopping.exception():
                await aiokafka_fixes.abandon(consumer, STOP_SECONDS)

    def send(self, records: Iterable[Record]) -> asyncio.Future[Errors]:
        """Send in order, and give for each record None once it is stored, or else its error.

        A record with an error may still be stored, even later.
        """
        assert self._sending
        return self._sending.send(list(records), SEND_SECONDS)

    def post(self, record: Record, failed: Failed) -> None:
        """As `send` of one record, and cheaper. Nothing is heard of it but its error."""
        assert self._sending
        self._sending.post(record, failed, SEND_SECONDS)

    def stop_sending(self) -> None:
        """Whatever is not confirmed yet fails, as does every later record."""
        if self._sending:
            self._sending.close()

    async def flush(self) -> None:
        if self._sending:
            await self._sending.flush()

    async def stop(self) -> None:
        self.stop_sending()
        consumers = filter(None, map(self._release, list(self._subscribers)))
        await asyncio.gather(*map(self.stop_consumer, consumers), self._stop_broker())

    def _release(self, subscriber: Any) -> AIOKafkaConsumer | None:
        """Take its consumer from FastStream, whose way to stop one has no time limit."""
        self._subscribers.remove(subscriber)
        consumer, subscriber.consumer = subscriber.consumer, None
        return consumer

    async def _stop_broker(self) -> None:
        producer = aiokafka_fixes.producer_of(self._broker)
        try:
            async with asyncio.timeout(STOP_SECONDS):
                await self._broker.stop()
        except KAFKA_ERRORS:
            if producer:
                await aiokafka_fixes.abandon(producer, STOP_SECONDS)
            await self._broker.config.admin.disconnect()


def refused_by_acl(error: Exception) -> str:
    return f"Kafka's ACLs refuse this user: {error!r}. docs/guides/deploy.md lists those it needs."
