import pytest_asyncio

from tests.gateway.front import Front
from tests.support.fleet import Fleet


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def front(stack, tmp_path_factory):
    """A worker and a gateway for a whole module. A test has tenants of its own."""
    async with Fleet(stack.running() or stack.up(), tmp_path_factory.mktemp("front")) as fleet:
        front = Front(fleet)
        await fleet.serve(front.till.toolset)
        yield await front.open()
