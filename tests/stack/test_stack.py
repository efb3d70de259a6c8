"""The stack's life, on real servers of its own."""

import asyncio
import json
import stat
import subprocess
import sys
from contextlib import closing
from socket import create_server

import asyncpg
import psutil
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from toolrail.infra.errors import ToolrailError
from toolrail.infra.stack import Addresses, Stack
from toolrail.infra.stack.kafka import Kafka
from toolrail.infra.stack.postgres import Postgres
from toolrail.infra.stack.processes import has_ended

pytestmark = pytest.mark.stack

UP = """
import sys
from pathlib import Path
from toolrail.infra.stack import Stack
addresses = Stack(Path(sys.argv[1])).up()
print(addresses.kafka, addresses.postgres)
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    closed = tmp_path_factory.mktemp("closed")
    closed.chmod(0o700)
    stack = Stack(closed / "zoë's home, with spaces")
    yield stack
    stack.kafka.kill()
    stack.down()


@pytest.fixture
def postgres(tmp_path):
    server = Postgres(tmp_path / "postgres")
    yield server
    server.stop()


def process_of(server):
    return psutil.Process(json.loads((server.folder / "launch.json").read_text())["pid"])


def processes_in(folder):
    return [p for p in psutil.process_iter(["cmdline"]) if str(folder) in str(p.info["cmdline"])]


async def query(url, sql):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(sql)
    finally:
        await connection.close()


async def write(addresses, name):
    await query(addresses.postgres, f"CREATE TABLE {name} AS SELECT 'kept' AS word")
    admin = AIOKafkaAdminClient(bootstrap_servers=addresses.kafka)
    await admin.start()
    await admin.create_topics([NewTopic(name, 1, 1)])
    await admin.close()
    async with AIOKafkaProducer(bootstrap_servers=addresses.kafka, acks="all") as producer:
        await producer.send_and_wait(name, b"kept")


async def read(addresses, name):
    async with AIOKafkaConsumer(
        name, bootstrap_servers=addresses.kafka, group_id=name, auto_offset_reset="earliest"
    ) as consumer:
        record = await consumer.getone()
    return record.value, await query(addresses.postgres, f"SELECT word FROM {name}")


def test_two_ups_at_once_share_servers_that_outlive_them(own):
    command = [sys.executable, "-c", UP, own.home]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = (Addresses(*racer.communicate()[0].split()) for racer in racers)
    assert first == second == own.running()
    assert set(processes_in(own.home)) == {process_of(own.kafka), process_of(own.postgres)}


async def test_the_servers_are_private_and_durable(own):
    url = own.up().postgres
    assert await query(url, "SHOW fsync") == "on"
    assert await query(url, "SHOW max_connections") == "300"
    with pytest.raises(asyncpg.InvalidPasswordError):
        await query(url.replace("@", "0@"), "SELECT 1")
    assert await query(url, "SHOW listen_addresses") == "127.0.0.1"
    sockets = process_of(own.kafka).net_connections()
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert stat.S_IMODE((own.postgres.folder / "password").stat().st_mode) == 0o600
    assert stat.S_IMODE(own.home.parent.stat().st_mode) == 0o700


async def test_data_and_addresses_survive_down_and_up(own):
    addresses = own.up()
    await write(addresses, "clean")
    own.down()
    assert own.running() is None
    assert processes_in(own.home) == []
    assert own.up() == addresses
    assert await read(addresses, "clean") == (b"kept", "kept")


async def test_up_restarts_only_the_server_that_crashed(own):
    addresses = own.up()
    await write(addresses, "crash")
    for victim, survivor in [(own.kafka, own.postgres), (own.postgres, own.kafka)]:
        family = [process_of(victim), *process_of(victim).children()]
        untouched = process_of(survivor)
        victim.kill()
        assert all(map(has_ended, family))
        assert (victim.running(), survivor.running(), own.running()) == (False, True, None)
        assert own.up() == addresses
        assert process_of(survivor) == untouched
    assert "automatic recovery" in own.postgres.log.read_text()
    assert await read(addresses, "crash") == (b"kept", "kept")


async def test_a_reused_pid_is_neither_trusted_nor_signalled(postgres):
    postgres.start()
    old_pid = process_of(postgres).pid
    postgres.kill()
    # Of the server's own user, or PostgreSQL would see by itself that the pid is not its own.
    stranger = await asyncio.create_subprocess_exec(
        "cat", stdin=subprocess.PIPE, user=postgres.data.stat().st_uid
    )
    launch_file, pid_file = postgres.folder / "launch.json", postgres.data / "postmaster.pid"
    launch_file.write_text(json.dumps(json.loads(launch_file.read_text()) | {"pid": stranger.pid}))
    pid_file.write_text(pid_file.read_text().replace(str(old_pid), str(stranger.pid), 1))

    assert not postgres.running()
    postgres.stop()
    postgres.kill()
    postgres.start()

    assert await query(postgres.address, "SELECT 1") == 1
    stranger.stdin.close()
    assert await stranger.wait() == 0


async def test_an_interrupted_initdb_and_a_taken_port_are_got_round(postgres):
    abandoned = postgres.folder / "data.partial-x"
    abandoned.mkdir(parents=True)
    (abandoned / "PG_VERSION").write_text("1")
    (postgres.folder / "password").write_text("never used")
    postgres.start()
    assert not abandoned.exists()

    postgres.stop()
    with closing(create_server(("127.0.0.1", taken := postgres.port))):
        postgres.start()
    assert postgres.port != taken
    assert await query(postgres.address, "SELECT 1") == 1


def test_a_failed_start_shows_the_log_and_leaves_nothing_running(tmp_path):
    stack = Stack(tmp_path)
    stack.kafka = Kafka(stack.kafka.folder, properties={"num.io.threads": "plenty"})
    stack.kafka.data.mkdir(parents=True)
    with pytest.raises(ToolrailError, match=r"(?s)Kafka failed to start.*plenty"):
        stack.up()
    assert "ready to accept connections" in stack.postgres.log.read_text()
    assert processes_in(tmp_path) == []
