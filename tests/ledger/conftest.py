import pytest

from tests.ledger.postgres import opened


@pytest.fixture
async def postgres(stack):
    async with opened((stack.running() or stack.up()).postgres) as postgres:
        yield postgres
