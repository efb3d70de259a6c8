"""The bundled shop and the desk, served once for a module that tests an agent framework."""

import pytest_asyncio

from tests.support.desk import Desk
from tests.support.fleet import Fleet
from toolrail.producers import Client, SendFailed
from toolrail.tools.shop import shop

OWNER = {"id": "u-7"}
NO_REPEAT = "Do not send it again"


class Till(Desk):
    """A test refunds an amount of its own, since it shares the order."""

    def __init__(self):
        super().__init__()

        @self.toolset.read
        async def configure(config: str, runtime: str) -> list[str]:
            """Have arguments whose names a framework uses too."""
            return [config, runtime]

    async def paid(self, cents):
        """How often that amount was refunded."""
        query = "SELECT count(*) FROM {schema}.shop_refunds WHERE cents = $1"
        return (await self.fleet.sql(query, cents))[0][0]


def refund(cents):
    return {"order_id": "A-104", "cents": cents}


def lose_confirmation(monkeypatch):
    """The next call reaches Kafka, but its sender is told that it may not have."""
    submit_many = Client.submit_many

    async def unconfirmed(self, calls, **options):
        monkeypatch.setattr(Client, "submit_many", submit_many)
        [pending] = await submit_many(self, calls, **options)
        raise SendFailed(pending.id, TimeoutError())

    monkeypatch.setattr(Client, "submit_many", unconfirmed)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def till(stack, tmp_path_factory):
    till, folder = Till(), tmp_path_factory.mktemp("till")
    async with Fleet(stack.running() or stack.up(), folder) as till.fleet:
        await till.fleet.serve(till.toolset)
        await till.fleet.serve(shop)
        till.client, till.admin = await till.fleet.client(), await till.fleet.admin()
        yield till
