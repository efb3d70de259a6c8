"""A URL with several hosts."""

import pytest

from tests.support.desk import dead_address
from toolrail.infra.errors import Unreachable
from toolrail.infra.ledger import Ledger
from toolrail.infra.stack.postgres import Postgres
from toolrail.producers.postgres import PostgresStore


def with_hosts(url, *hosts):
    user, _, rest = url.rpartition("@")
    return f"{user}@{','.join(hosts)}/{rest.partition('/')[2]}"


def host_of(url):
    return url.rpartition("@")[2].partition("/")[0]


async def port_reached(url):
    async with Ledger(url, "unused", label="test", timeout_seconds=4) as ledger:
        return (await ledger.fetch("SELECT inet_server_port()"))[0][0]


async def test_a_host_that_is_silent_or_down_is_passed(fleet):
    with dead_address(silent=True) as silent, dead_address() as down:
        url = with_hosts(fleet.postgres, silent, down, host_of(fleet.postgres))
        assert str(await port_reached(url)) in host_of(fleet.postgres)
        async with PostgresStore(url) as store:
            assert await store.load("none") == []


async def test_a_standby_is_never_taken(stack, tmp_path):
    standby = Postgres(tmp_path / "standby")
    standby.start()
    try:
        standby.stop()
        (standby.data / "standby.signal").touch()
        standby.start()
        own = host_of(standby.address)
        with dead_address() as down, pytest.raises(Unreachable):
            await port_reached(with_hosts(standby.address, own, down))
        assert await port_reached(standby.address) == standby.port
    finally:
        standby.stop()
