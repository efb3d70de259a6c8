import pytest

from tests.ledger.batches import Owner
from tests.ledger.postgres import opened


@pytest.fixture
async def postgres(stack):
    async with opened((stack.running() or stack.up()).postgres) as postgres:
        yield postgres


@pytest.fixture
async def owner(postgres):
    await postgres.add_toolset(partitions=1)
    return await Owner(postgres, worker=1).take()
