"""Writes data/, which is what release 0.1.0 leaves behind when its worker is killed.

Only that release may run this. With pg_dump 15 on the PATH, from the repository's root:

    git worktree add ../released 24fe3a2 && make -C ../released install
    ../released/.venv/bin/python -m tests.released.write
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.released.toolset import TROUBLED, Clerk
from toolrail.infra.stack import Stack
from toolrail.ops import Admin, NotFound
from toolrail.producers import Agent, Client, FolderStore
from toolrail.producers.postgres import PostgresStore

DATA = Path(__file__).with_name("data")
NAMESPACE = "released"
CALLS = f"{NAMESPACE}.bank.calls"
ANN = {"id": "ann", "tenant": "acme", "roles": ["clerk"]}
TOOLRAIL = [sys.executable, "-m", "toolrail.ops"]
TRACE = [("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")]
SET_ON_TOPIC = 1  # the source of a topic's setting, in Kafka's protocol


class Scene:
    def __init__(self, client, admin, producer):
        self.client, self.admin, self.producer = client, admin, producer

    async def send(self, id, tool, account, state=None, *, deadline=None, **arguments):
        options = {"id": id, "principal": ANN, "deadline": deadline, "metadata": {"ticket": id}}
        await self.client.submit(tool, {"account": account, **arguments}, **options)
        if state:
            await self.reach(id, state)

    async def send_as_backend(self, id, tool, account, partition):
        call = {"id": id, "tool": tool, "arguments": {"account": account}, "principal": ANN}
        value, key = json.dumps(call).encode(), f"account:{account}".encode()
        await self.producer.send_and_wait(CALLS, value, key, partition, headers=TRACE)

    async def reach(self, id, state, attempts=0):
        async def reached():
            with contextlib.suppress(NotFound):
                story = await self.admin.story(id)
                return story.state == state and story.attempts >= attempts

        await until(reached)

    async def finished_calls(self):
        for tool in ("deposit", "charge", "wire", "greet", "audit"):
            await self.send(f"done-{tool}", tool, "done", "done")
        await self.send("done-balance", "balance", "done", "done")
        await self.send("refused", "wire", "refused", "done", trouble="refuse")
        await self.send("denied", "close", "denied", "awaiting")
        await self.admin.deny("denied", reason="Not today.", by="olga")
        await self.send("greeted", "greet", "greeted", "done")

    async def dead_letters(self):
        await self.send("dead-deposit", "deposit", "dead-deposit", "dead", trouble="crash")
        await self.send("dead-charge", "charge", "dead-charge", "dead", trouble="crash")
        await self.send("dead-wire", "wire", "dead-wire", "dead", trouble="crash")
        await self.send("incoming", "deposit", "incoming", "dead", trouble="down")
        await self.send("held", "settle", "held", "held", trouble="down")
        await self.send("behind-held", "wire", "held", "waiting")
        await self.producer.send_and_wait(CALLS, b"not JSON", partition=0)
        await until(lambda: self.admin.dead_letter_summary(code="malformed"))

    async def open_calls(self):
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        await self.send("awaiting", "close", "awaiting", "awaiting", deadline=tomorrow, pin="x4711")
        await self.send("approved", "close", "running-wire", "awaiting")
        for tool in ("balance", "deposit", "charge", "wire"):
            account = f"running-{tool}"
            await self.send(account, tool, account, "running", trouble="hang")
            await self.send(f"behind-{tool}", "wire", account, "waiting")
        await self.admin.approve("approved", by="olga")
        await self.reach("approved", "waiting")
        await self.send("backing-off", "wire", "backing-off", trouble="down")
        await self.reach("backing-off", "waiting", attempts=1)
        await self.send("limited", "audit", "limited", "waiting")
        await self.admin.pause(tool="rename")
        for id in ("paused", "cancelled"):
            await self.send(id, "rename", id, "waiting")
        await self.send_as_backend("paused", "rename", "paused", 0)  # a second sender

    async def saved_runs(self, postgres):
        model = Clerk("in-folder", "wire", "close")
        agent = Agent(model=model, client=self.client, store=FolderStore(DATA / "runs"))
        run = await agent.run("Close it.", run_id="in-folder", principal=ANN)
        assert run.status == "awaiting_approval"
        async with PostgresStore(postgres) as store:
            model = Clerk("in-postgres", "wire", "rename")
            agent = Agent(model=model, client=self.client, store=store)
            task = asyncio.create_task(agent.run("Rename it.", run_id="in-postgres", principal=ANN))
            await until(lambda: self.admin.calls(run_id="in-postgres", tool="rename"))
            task.cancel()
            await asyncio.wait([task])

    async def with_no_worker(self):
        await self.admin.replay_one("incoming", by="olga")
        await self.admin.cancel("cancelled", by="olga")  # nobody publishes its result
        await self.send("unread-1", "wire", "running-deposit")
        await self.send("unread-2", "deposit", "running-deposit")
        await self.send("done-wire", "wire", "done")
        for partition in (0, 1):  # one of which is not the key's
            await self.send_as_backend(f"backend-{partition}", "wire", "backend", partition)


async def until(check):
    async with asyncio.timeout(60):
        while not await check():
            await asyncio.sleep(0.05)


async def play(addresses):
    worker = await asyncio.create_subprocess_exec(
        *TOOLRAIL,
        *("worker", "tests.released.toolset:bank"),
        env=os.environ | {TROUBLED: "yes"},
        stderr=subprocess.PIPE,
    )
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(lambda: worker.returncode is None and worker.kill())
        while b"ready:" not in (line := await worker.stderr.readline()):
            assert line, "the worker did not start"
        producer = AIOKafkaProducer(bootstrap_servers=addresses.kafka, acks="all")
        scene = Scene(*[await stack.enter_async_context(x) for x in (Client(), Admin(), producer)])
        await scene.finished_calls()
        await scene.dead_letters()
        await scene.open_calls()
        await scene.saved_runs(addresses.postgres)
        await asyncio.sleep(2)  # for the notices, and for the outbox to empty
        worker.kill()
        await worker.wait()
        await scene.with_no_worker()


async def dump_topics(kafka):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
    await admin.start()
    topics, records = {}, []
    for name in sorted(t for t in await admin.list_topics() if t.startswith(NAMESPACE)):
        (described,) = await admin.describe_topics([name])
        (answer,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
        configs = {c[0]: c[1] for c in answer.resources[0][4] if c[3] == SET_ON_TOPIC}
        topics[name] = {"partitions": len(described["partitions"]), "configs": configs}
    await admin.close()
    partitions = [TopicPartition(t, n) for t in topics for n in range(topics[t]["partitions"])]
    consumer = AIOKafkaConsumer(bootstrap_servers=kafka, auto_offset_reset="earliest")
    consumer.assign(partitions)
    async with consumer:
        total = sum((await consumer.end_offsets(partitions)).values())
        while len(records) < total:
            records.append(await consumer.getone())
    lines = [
        {
            "topic": each.topic,
            "partition": each.partition,
            "offset": each.offset,
            "timestamp_ms": each.timestamp,
            "key": None if each.key is None else each.key.decode(),
            "headers": [(name, value.decode()) for name, value in each.headers],
            "value": each.value.decode(),
        }
        for each in sorted(records, key=lambda each: (each.topic, each.partition, each.offset))
    ]
    return topics, "".join(json.dumps(line) + "\n" for line in lines)


def dump_database(url):
    """Without what depends on the version of PostgreSQL, or tells of this machine."""
    command = ["pg_dump", "--inserts", "--rows-per-insert=1000", "--no-owner", "--no-acl", url]
    env = os.environ | {"PGOPTIONS": "-c bytea_output=escape -c timezone=UTC"}
    text = subprocess.check_output(command, env=env, text=True)
    text = re.sub(r"(?m)^(--|SET |\\|SELECT pg_catalog.set_config).*\n", "", text)
    text = re.sub(r'File "[^"]*/', 'File "', text).replace(f"'{socket.gethostname()}'", "'host'")
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


def main():
    shutil.rmtree(DATA, ignore_errors=True)
    with tempfile.TemporaryDirectory() as home:
        stack = Stack(Path(home))
        try:
            addresses = stack.up()
            os.environ["TOOLRAIL_KAFKA"] = addresses.kafka
            os.environ["TOOLRAIL_POSTGRES"] = addresses.postgres
            os.environ["TOOLRAIL_NAMESPACE"] = NAMESPACE
            asyncio.run(play(addresses))
            words = ["keys", "create", "--role=submit", "--principal=ann", "--tenant=acme"]
            token = subprocess.check_output([*TOOLRAIL, *words], text=True).strip()
            topics, records = asyncio.run(dump_topics(addresses.kafka))
            (DATA / "database.sql").write_text(dump_database(addresses.postgres))
        finally:
            stack.down()
    (DATA / "records.jsonl").write_text(records)
    about = {"written_at": int(time.time()), "namespace": NAMESPACE, "token": token}
    (DATA / "about.json").write_text(json.dumps(about | {"topics": topics}, indent=2) + "\n")
    for lock in DATA.glob("runs/*/lock"):
        lock.unlink()


if __name__ == "__main__":
    main()
