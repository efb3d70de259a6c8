"""A FastStream broker whose start, sends and stop all end in bounded time."""

import asyncio
import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any, Self

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    KafkaConnectionError,
    KafkaError,
    NodeNotReadyError,
    TopicAuthorizationFailedError,
)
from aiokafka.protocol.api import Request
from faststream import AckPolicy
from faststream.kafka import KafkaBroker

from ..errors import Unreachable
from ..settings import Settings
from .probe import probe
from .security import Security
from .sending import Errors, Record, Sending
from .sockets import guard_writes

KAFKA_ERRORS = (KafkaError, OSError)

CONNECT_SECONDS = 6  # a command should say within seconds that the address is wrong
SEND_SECONDS = 15  # long enough for the election of a new leader
STOP_SECONDS = 2  # in an outage aiokafka would wait for ever


class Connection:
    """One producer, one admin client, and any consumers."""

    def __init__(self, settings: Settings, *, ordered: bool = False) -> None:
        """With `ordered`, a partition takes no record before those that were sent earlier."""
        guard_writes()
        servers = settings.kafka_servers
        self.address = ",".join(servers)
        self.security = Security(settings)
        self._ordered = ordered
        self._sending: Sending | None = None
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
                self._sending = Sending(self._started_producer(), ordered=self._ordered)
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
        nodes = [broker.nodeId for broker in self.admin._client.cluster.brokers()]
        last, *others = random.sample(nodes, len(nodes)) or [None]
        async with asyncio.timeout(SEND_SECONDS):
            for node in others:
                with contextlib.suppress(NodeNotReadyError, KafkaConnectionError):
                    return await self.admin._send_request(request, node)
            return await self.admin._send_request(request, last)

    @property
    def has_gap(self) -> bool:
        """Once Kafka has refused a batch, an ordered producer's numbering is broken for good."""
        return self._sending is not None and self._sending.refused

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

    def send(self, records: Iterable[Record]) -> asyncio.Future[Errors]:
        """Send in order, and give for each record None once it is stored, or else its error.

        A record with an error may still be stored, even later.
        """
        assert self._sending
        return self._sending.send(list(records), SEND_SECONDS)

    async def flush(self) -> None:
        if self._sending:
            await self._sending.flush()

    def _started_producer(self) -> Any:
        state = getattr(self._broker.config.producer, "_producer", None)
        return state.producer if state else None

    async def stop(self) -> None:
        consumers = [getattr(each, "consumer", None) for each in self._broker.subscribers]
        producer = self._started_producer()
        if self._sending:
            self._sending.close()
        try:
            async with asyncio.timeout(STOP_SECONDS):
                await self._broker.stop()
        except KAFKA_ERRORS:
            for consumer in filter(None, consumers):
                await _abandon(consumer._client, consumer._coordinator, consumer._fetcher)
            if producer:
                await _abandon(producer.client, producer._sender)
            await self._broker.config.admin.disconnect()


def refused_by_acl(error: Exception) -> str:
    return f"Kafka's ACLs refuse this user: {error!r}. docs/deploy.md lists those it needs."


async def _abandon(client: Any, *parts: Any) -> None:
    """End the tasks of an aiokafka client that could not stop by itself."""
    for part in filter(None, parts):
        for task in vars(part).values():
            if isinstance(task, asyncio.Task):
                task.cancel()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(client.close(), STOP_SECONDS)
