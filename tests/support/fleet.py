"""Workers, clients and commands in a namespace of their own, on real servers."""

import asyncio
import contextlib
import inspect
import json
import os
import secrets
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import asyncpg
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from tests.support.proxy import Proxy
from toolrail.ops import Admin
from toolrail.producers import Client
from toolrail.workers import Worker

ROOT = Path(__file__).parents[2]
TOOLRAIL = [sys.executable, "-P", "-m", "toolrail.ops"]


async def until(check, seconds=60):
    """Wait until `check` gives something true, and return that."""
    async with asyncio.timeout(seconds):
        while True:
            value = check()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            await asyncio.sleep(0.02)


async def _messages(consumer, read=None):
    fetched = await consumer.getmany(timeout_ms=1000)
    read = read or (lambda record: json.loads(record.value))
    return [read(record) for records in fetched.values() for record in records]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Process:
    """A worker process and its log."""

    def __init__(self, process, log_path):
        self.process = process
        self.pid = process.pid
        self.log_path = log_path

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def alive(self):
        return self.process.returncode is None

    async def logged(self, text):
        await until(lambda: text in self.log or not self.alive)
        assert text in self.log, self.log

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)

    async def wait(self):
        return await self.process.wait()

    async def stop(self):
        self.signal(signal.SIGTERM)
        return await self.wait()

    async def kill(self):
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        await self.wait()


class Fleet:
    def __init__(self, addresses, folder):
        self.kafka = addresses.kafka
        self.postgres = addresses.postgres
        self.namespace = "t" + secrets.token_hex(5)
        self.folder = folder
        self.processes = []
        self._exit = contextlib.AsyncExitStack()
        self._producer = None

    async def __aenter__(self):
        self.db = await asyncpg.create_pool(self.postgres, min_size=0, max_size=4)
        self._exit.callback(self.db.terminate)
        self._exit.push_async_callback(self._drop_schema)
        self._exit.push_async_callback(self._delete_topics)
        return self

    async def __aexit__(self, *exception):
        for process in self.processes:
            await process.kill()
            print(f"--- worker {process.pid}\n{process.log[-3000:]}")
        await self._exit.aclose()

    def env(self, **settings):
        """The environment of a process in this namespace. slots=4 sets TOOLRAIL_SLOTS."""
        settings = {
            "kafka": self.kafka,
            "postgres": self.postgres,
            "namespace": self.namespace,
            "home": self.folder / "home",
        } | settings
        return os.environ | {f"TOOLRAIL_{k.upper()}": str(v) for k, v in settings.items()}

    def new_worker(self, toolset, **settings):
        """A worker for this process, to use with `async with`."""
        where = {"kafka": self.kafka, "postgres": self.postgres, "namespace": self.namespace}
        return Worker(toolset, **{"drain_seconds": 0.2} | where | settings)

    async def serve(self, toolset, **settings):
        """Run a worker in this process, until the test ends."""
        return await self._exit.enter_async_context(self.new_worker(toolset, **settings))

    async def worker(self, target, *flags, cwd=ROOT, ready=True, env=None, **settings):
        """Start `toolrail worker TARGET`, and wait until it is ready."""
        process = await self.start("worker", target, *flags, cwd=cwd, env=env, **settings)
        if ready:
            await process.logged("ready:")
        return process

    async def start(self, *words, cwd=ROOT, env=None, **settings):
        """Start a toolrail command, which is killed when the test ends."""
        log_path = self.folder / f"{words[0]}-{secrets.token_hex(4)}.log"
        with log_path.open("w") as log:
            started = await asyncio.create_subprocess_exec(
                *TOOLRAIL,
                *words,
                cwd=cwd,
                env=self.env(**settings) | (env or {}),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        process = Process(started, log_path)
        self.processes.append(process)
        return process

    async def proxy(self, url=None):
        """A way to the ledger, or another database, that the test can break."""
        return await self._exit.enter_async_context(Proxy(url or self.postgres))

    async def sql(self, query, *values):
        """Run a query in which {schema} is this namespace's."""
        return await self.db.fetch(query.replace("{schema}", self.namespace), *values)

    async def holds(self, condition, *values):
        """Wait until a condition in SQL is true."""

        async def check():
            return (await self.sql(f"SELECT {condition}", *values))[0][0]

        await until(check)

    async def shared_by(self, workers):
        """Wait until so many live workers own all the partitions between them."""
        await self.holds(
            """(SELECT count(DISTINCT w.id) = $1 AND count(w.id) = count(*)
            FROM {schema}.partitions LEFT JOIN {schema}.workers AS w ON w.id = worker)""",
            workers,
        )

    async def client(self, **options):
        client = Client(**{"kafka": self.kafka, "namespace": self.namespace} | options)
        return await self._exit.enter_async_context(client)

    async def admin(self):
        admin = Admin(kafka=self.kafka, postgres=self.postgres, namespace=self.namespace)
        return await self._exit.enter_async_context(admin)

    async def cli(self, *words, stdin=b"", cwd=ROOT, env=None, **settings):
        """Run a toolrail command to its end."""
        process = await asyncio.create_subprocess_exec(
            *TOOLRAIL,
            *map(str, words),
            cwd=cwd,
            env=self.env(**settings) | (env or {}),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        out, err = await process.communicate(stdin)
        return Ran(process.returncode, out.decode(), err.decode())

    async def producer(self, **options):
        producer = AIOKafkaProducer(bootstrap_servers=self.kafka, acks="all", **options)
        return await self._exit.enter_async_context(producer)

    async def send(self, toolset, value, **options):
        """Write a record as a backend with its own Kafka client does. A dict is sent as JSON."""
        self._producer = self._producer or await self.producer()
        value = json.dumps(value).encode() if isinstance(value, dict) else value
        topic = f"{self.namespace}.{toolset}.calls"
        return await self._producer.send_and_wait(topic, value, **options)

    async def _consumer(self, suffix):
        """One for all of a topic's partitions, from their start."""
        topic = f"{self.namespace}.{suffix}"
        async with self.kafka_admin() as admin:
            (described,) = await admin.describe_topics([topic])
        consumer = AIOKafkaConsumer(
            bootstrap_servers=self.kafka, auto_offset_reset="earliest", fetch_max_wait_ms=50
        )
        consumer.assign([TopicPartition(topic, p["partition"]) for p in described["partitions"]])
        return consumer

    async def read(self, suffix, count, *, where=lambda message: True):
        """Read a topic from its start, until `count` of its messages pass `where`."""
        consumer, found = await self._consumer(suffix), []
        async with asyncio.timeout(60), consumer:
            while len(found) < count:
                found += filter(where, await _messages(consumer))
        return found

    async def dump(self, suffix, read=None):
        """All the messages that a topic has now, each partition in its order."""
        consumer, found = await self._consumer(suffix), []
        async with asyncio.timeout(120), consumer:
            for partition, end in (await consumer.end_offsets(consumer.assignment())).items():
                while await consumer.position(partition) < end:
                    found += await _messages(consumer, read)
        return found

    async def results(self, count):
        """The first result of each of `count` ids in the results topic, by id."""
        seen = set()

        def new(result):
            return result["id"] not in seen and not seen.add(result["id"])

        return {result["id"]: result for result in await self.read("results", count, where=new)}

    @contextlib.asynccontextmanager
    async def kafka_admin(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.kafka)
        await admin.start()
        try:
            yield admin
        finally:
            await admin.close()

    async def create_topic(self, name, partitions=1, **options):
        """Return once the broker lists it, which is a moment after it was created."""

        async def listed():
            return name in await admin.list_topics()

        async with self.kafka_admin() as admin:
            await admin.create_topics([NewTopic(name, partitions, 1, **options)])
            await until(listed)

    async def _drop_schema(self):
        """A catalog with thousands of tables would slow every new connection."""
        with contextlib.suppress(asyncpg.PostgresError, OSError):
            await self.db.execute(
                f"SET lock_timeout = 1000; DROP SCHEMA IF EXISTS {self.namespace} CASCADE"
            )

    async def _delete_topics(self):
        """Hundreds of idle partitions would slow the broker, and its restarts."""
        async with self.kafka_admin() as admin:
            if mine := [t for t in await admin.list_topics() if t.startswith(self.namespace)]:
                await admin.delete_topics(mine)
