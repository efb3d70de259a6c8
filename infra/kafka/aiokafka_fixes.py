"""Every reach into the private parts of aiokafka and FastStream. Check it at each upgrade of those.

The fixes are subclasses that only our own clients use. Other clients in the process are untouched.
"""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Awaitable, Iterator
from types import FunctionType
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, conn
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.consumer.fetcher import Fetcher, PartitionRecords
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy
from faststream.kafka import KafkaBroker


def _using(function: Any, **names: Any) -> Any:
    """A copy of an aiokafka function, for which these global names mean something else.

    aiokafka names its own classes where it builds its parts, and has no way to pass it a subclass.
    """
    assert names.keys() <= set(function.__code__.co_names), f"{function} has changed"
    copy = FunctionType(
        function.__code__, function.__globals__ | names, None, function.__defaults__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


# A write to a closed socket: https://github.com/aio-libs/aiokafka/issues/1038.
# aiokafka hears of a broken socket a few turns of the loop late. A write in between raises
# RuntimeError under uvloop, which would end a producer's or a group's task for good.
#
# A session that ends with its token. aiokafka does not authenticate again, so the broker would hang
# up on a request. A connection is replaced before that.


class _Connection(conn.AIOKafkaConnection):  # type: ignore[misc]
    replace_at = math.inf

    def send(self, request: Any, expect_response: bool = True) -> Any:
        self._close_if_broken()
        answer = super().send(request, expect_response)
        return (
            self._note_session(answer) if isinstance(request, SaslAuthenticateRequest) else answer
        )

    async def _note_session(self, asking: Awaitable[Any]) -> Any:
        began, answer = time.monotonic(), await asking
        if seconds := getattr(answer, "session_lifetime_ms", 0) / 1000:
            self.replace_at = began + max(0.7 * seconds, 0.1)
        return answer

    def close_when_answered(self) -> None:
        if self._requests:
            self._loop.call_later(self._request_timeout, self.close)
        else:
            self.close()

    def _send_sasl_token(self, *arguments: Any, **options: Any) -> Any:
        self._close_if_broken()
        return super()._send_sasl_token(*arguments, **options)

    def _close_if_broken(self) -> None:
        """The write then raises an error after which aiokafka tries again."""
        if self._writer and self._writer.is_closing():
            self.close(conn.CloseReason.CONNECTION_BROKEN)


create_conn = _using(conn.create_conn, AIOKafkaConnection=_Connection)


def _named_topics(topics: list[str] | None) -> MetadataRequest:
    """aiokafka asks for all topics if it follows none, and lets the broker make those it names."""
    return MetadataRequest(topics or [], allow_auto_topic_creation=False)


class _Client(AIOKafkaClient):  # type: ignore[misc]
    bootstrap = _using(AIOKafkaClient.bootstrap, create_conn=create_conn)
    _metadata_update = _using(AIOKafkaClient._metadata_update, MetadataRequest=_named_topics)
    _get_any_conn = _using(AIOKafkaClient._get_conn, create_conn=create_conn)

    async def _get_conn(
        self, node: Any, *, group: Any = ConnectionGroup.DEFAULT, **options: Any
    ) -> Any:
        if (known := self._conns.get((node, group))) and time.monotonic() >= known.replace_at:
            self._conns.pop((node, group)).close_when_answered()
        return await self._get_any_conn(node, group=group, **options)


def _give_fixes(client: AIOKafkaClient) -> None:
    client.__class__ = _Client
    for each in client._conns.values():
        each.__class__ = _Connection
        if "SASL" in each._security_protocol:  # nobody has noted when its session ends
            each.replace_at = 0


# A header whose name is not UTF-8. aiokafka would fail on its record for ever, and each time drop
# what it had fetched from other partitions.


class _Fetched:
    """One partition's share of a fetch. It keeps the bytes, which MemoryRecords does not show."""

    def __init__(self, data: bytes) -> None:
        self.data, records = data, MemoryRecords(data)
        self.has_next, self.next_batch = records.has_next, records.next_batch
        self.size_in_bytes = records.size_in_bytes


class _PartitionRecords(PartitionRecords):  # type: ignore[misc]
    _records: Any
    _aborted_transactions: list[Any]

    def _unpack_records(self) -> Iterator[ConsumerRecord]:
        aborted = list(self._aborted_transactions)
        try:
            yield from super()._unpack_records()
        except UnicodeDecodeError:  # start again with the slow reader, and skip what was given
            unread = self.next_fetch_offset
            self._records = _LenientRecords(self._records.data)
            self._aborted_transactions = aborted
            self._aborted_producers.clear()
            yield from (each for each in super()._unpack_records() if each.offset >= unread)


class _LenientRecords(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> Any:
        data = self._next_slice
        batch = super().next_batch()
        has_headers = hasattr(batch, "base_offset")  # the formats before Kafka 0.11 have neither
        return _LenientBatch(data) if has_headers else batch


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    _buffer: bytes

    def _maybe_uncompress(self) -> None:
        super()._maybe_uncompress()
        if not isinstance(self._buffer, _LenientBytes):
            self._buffer = _LenientBytes(self._buffer)


class _LenientBytes(bytes):
    def __getitem__(self, at: Any) -> Any:
        part = super().__getitem__(at)
        return _LenientBytes(part) if isinstance(at, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _Fetcher(Fetcher):  # type: ignore[misc]
    _proc_fetch_request = _using(
        Fetcher._proc_fetch_request, MemoryRecords=_Fetched, PartitionRecords=_PartitionRecords
    )


class _Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    __init__ = _using(AIOKafkaConsumer.__init__, AIOKafkaClient=_Client)
    start = _using(AIOKafkaConsumer.start, Fetcher=_Fetcher)


async def connect(broker: KafkaBroker) -> None:
    """Connect, and give the fixes to the broker's clients and to its later consumers."""
    try:
        await broker.connect()
    except RuntimeError as error:  # FastStream starts two clients before their writes are guarded
        raise KafkaConnectionError(str(error)) from error
    _give_fixes(producer_of(broker).client)
    _give_fixes(admin_client_of(broker))
    config: Any = broker.config.broker_config
    config.builder = functools.partial(_Consumer, **config.builder.keywords)


# What the libraries know, and do not show.


def producer_of(broker: KafkaBroker) -> AIOKafkaProducer:
    """None unless it has started."""
    state = getattr(broker.config.producer, "_producer", None)
    return state.producer if state else None


def admin_client_of(broker: KafkaBroker) -> AIOKafkaClient:
    """What the admin client sends its requests with, to the broker of one's choice."""
    return broker.config.admin_client._client


def member_id(consumer: AIOKafkaConsumer) -> str | None:
    """The consumer's id in its group. It has none before it joins, and a new one once expelled."""
    return getattr(consumer._coordinator, "member_id", None) or None


# Stopping in an outage, in which aiokafka would wait for ever.


async def abandon(client: AIOKafkaConsumer | AIOKafkaProducer, seconds: float) -> None:
    """End the tasks and connections of a client that could not stop by itself."""
    if isinstance(client, AIOKafkaConsumer):
        network, parts = client._client, [client._coordinator, client._fetcher]
    else:
        network, parts = client.client, [client._sender]
    for part in filter(None, parts):
        for task in (*vars(part).values(), *getattr(part, "_pending_tasks", ())):
            if isinstance(task, asyncio.Task):
                task.cancel()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(network.close(), seconds)
