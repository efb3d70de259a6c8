"""Each fix to aiokafka works, on our own clients and on no others."""

import ast
import asyncio
import os
import socket
import subprocess
import sys

import pytest
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from tests.support.fleet import ROOT, until
from toolrail.infra.kafka import aiokafka_fixes
from toolrail.infra.kafka.connection import Connection
from toolrail.infra.settings import Settings

TURNS = 10  # of the event loop: the news of a broken socket takes fewer to reach aiokafka
SOURCES = ("contracts", "infra", "ops", "producers", "tools", "workers")


def break_socket(writer):
    """Make a write fail, as one does after a broker is killed."""
    with socket.socket(fileno=os.dup(writer.get_extra_info("socket").fileno())) as same:
        same.shutdown(socket.SHUT_WR)
    writer.write(b"?")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("whose", ["admin", "producer", "consumer"])
async def test_a_request_on_a_broken_socket_fails_as_one_that_may_be_retried(
    fleet, topic, run, whose
):
    async def scene():
        async with Connection(Settings.load(kafka=fleet.kafka)) as kafka:
            consumer = await kafka.consumer(partitions=[TopicPartition(topic, 0)])
            consumer.pause(*consumer.assignment())
            client = {
                "admin": aiokafka_fixes.admin_client_of(kafka._broker),
                "producer": aiokafka_fixes.producer_of(kafka._broker).client,
                "consumer": consumer._client,
            }[whose]
            node = client.get_random_node()
            await client.send(node, MetadataRequest([]))
            for each in client._conns.values():
                break_socket(each._writer)
            requests = []
            for _ in range(TURNS):
                requests.append(asyncio.create_task(client.send(node, MetadataRequest([]))))
                await asyncio.sleep(0)
            ends = await asyncio.gather(*requests, return_exceptions=True)
            # There is no error at all if a request of the client's own has found the break first.
            assert {type(e) for e in ends if isinstance(e, Exception)} <= {KafkaConnectionError}
            assert (await client.send(node, MetadataRequest([]))).brokers

    await asyncio.to_thread(run, scene())


class BrokenName(str):
    def encode(self, *encoding):
        return b"\xff\xfe"


@pytest.fixture
def odd_headers(monkeypatch):
    for module in ("producer", "message_accumulator"):  # the compiled one takes only a true str
        builder = f"aiokafka.producer.{module}.DefaultRecordBatchBuilder"
        monkeypatch.setattr(builder, _DefaultRecordBatchBuilderPy)


async def send_batch(producer, topic, partition, *values):
    batch = producer.create_batch()
    for value in values:
        name = BrokenName("ab") if value.startswith("odd") else "name"
        batch.append(timestamp=None, key=None, value=value.encode(), headers=[(name, b"")])
    await (await producer.send_batch(batch, topic, partition=partition))


@pytest.mark.parametrize("codec", [None, "lz4"])
@pytest.mark.parametrize("page", [None, 1])
async def test_a_header_name_that_is_not_utf8_loses_and_repeats_nothing(
    fleet, kafka, topic, odd_headers, codec, page
):
    producer = await fleet.producer(compression_type=codec, transactional_id=fleet.namespace)

    async def abort(*values):
        await producer.begin_transaction()
        await send_batch(producer, topic, 0, *values)
        await producer.abort_transaction()

    await abort("aborted before")
    async with producer.transaction():
        await send_batch(producer, topic, 0, "a", "b")
        await send_batch(producer, topic, 0, "c", "odd", "d")
        await send_batch(producer, topic, 1, "beside")
    await abort("aborted after")
    async with producer.transaction():
        await send_batch(producer, topic, 0, "odd again", "last")

    consumer = await kafka.consumer(partitions=[TopicPartition(topic, n) for n in (0, 1)])
    read = {0: [], 1: []}
    while "last" not in read[0] or not read[1]:
        for each, records in (await consumer.getmany(timeout_ms=1000, max_records=page)).items():
            read[each.partition] += [record.value.decode() for record in records]
    assert read == {0: ["a", "b", "c", "odd", "d", "odd again", "last"], 1: ["beside"]}

    plain = AIOKafkaConsumer(topic, bootstrap_servers=fleet.kafka, auto_offset_reset="earliest")
    async with plain:
        with pytest.raises(UnicodeDecodeError):  # once it passes, the fix can go
            await until(lambda: read_past(plain))


async def read_past(consumer):
    fetched = await consumer.getmany(timeout_ms=1000)
    return any(record.value == b"last" for records in fetched.values() for record in records)


UNCHANGED = """
import asyncio, sys
import aiokafka, aiokafka.admin, faststream.kafka

def parts():
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "aiokafka":
            for key, value in vars(module).items():
                found[name, key] = value
                if isinstance(value, type) and value.__module__ == name:
                    found |= {(name, key, each): part for each, part in vars(value).items()}
    return {key: part for key, part in found.items() if callable(part)}

before = parts()

from toolrail.infra.kafka.connection import Connection
from toolrail.infra.settings import Settings

async def run(address, topic):
    async with Connection(Settings.load(kafka=address)) as kafka:
        consumer = await kafka.consumer(partitions=[aiokafka.TopicPartition(topic, 0)])
        assert (await consumer.getone()).value == b"odd"

asyncio.run(run(*sys.argv[1:]))
after = parts()
print([key for key in before if after[key] is not before[key]])
"""


async def test_aiokafka_itself_is_unchanged(fleet, topic, odd_headers):
    await send_batch(await fleet.producer(), topic, 0, "odd")
    command = [sys.executable, "-P", "-c", UNCHANGED, fleet.kafka, topic]
    assert await asyncio.to_thread(subprocess.check_output, command, text=True) == "[]\n"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_no_other_file_reaches_into_the_libraries():
    """A private name on another object must be one that our own classes define."""
    paths = [path for folder in SOURCES for path in (ROOT / folder).rglob("*.py")]
    trees = {p: ast.parse(p.read_text()) for p in paths if p.name != "aiokafka_fixes.py"}
    ours, reaches = {"_replace", "_asdict", "_fields", "_make", "_exit"}, []
    nodes = [(path, node) for path, tree in trees.items() for node in ast.walk(tree)]
    for _, node in nodes:
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                ours.add(name)
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                ours.add(name)
    for path, node in nodes:
        match node:
            case ast.ImportFrom(module=str(module)) if module.startswith(("aiokafka", "faststr")):
                names = [*module.split("."), *(each.name for each in node.names)]
                is_reach = any(map(is_private, names))
            case ast.Attribute(value=owner, attr=name) if is_private(name):
                is_reach = is_kafka_client(owner) or (is_near_kafka(path) and name not in ours)
            case ast.Call(
                func=ast.Name(id="getattr" | "setattr"), args=[_, ast.Constant(name), *_]
            ):
                is_reach = is_private(name) and is_near_kafka(path) and name not in ours
            case _:
                continue
        if is_reach:
            reaches.append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert not reaches


def is_kafka_client(node):
    return ast.unparse(node).endswith(("consumer", "producer", "broker", "subscriber", ".admin"))


def is_near_kafka(path):
    return "kafka" in str(path.relative_to(ROOT)) or "kafka" in path.read_text()
