import asyncio
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support.fleet import Fleet
from tests.support.own import Own
from toolrail.infra.stack import Stack
from toolrail.tools import Toolset


def pytest_collection_modifyitems(items):
    for item in items:
        if "stack" in item.fixturenames:
            item.add_marker(pytest.mark.stack)


@pytest.fixture(scope="session")
def stack():
    """One stack for the run. TOOLRAIL_TEST_HOME names one to keep between runs."""
    if kept := os.environ.get("TOOLRAIL_TEST_HOME"):
        stack = Stack(Path(kept + os.environ.get("PYTEST_XDIST_WORKER", "")))  # tests stop servers
        stack.up()
        yield stack
        return
    with tempfile.TemporaryDirectory(prefix="toolrail-test-") as home:
        stack = Stack(Path(home))
        try:
            stack.up()
            yield stack
        finally:
            stack.down()


@pytest.fixture
async def fleet(stack, tmp_path):
    async with Fleet(stack.running() or stack.up(), tmp_path) as fleet:
        yield fleet


@pytest.fixture
async def own(fleet):
    """A second database, as the user's own."""
    async with Own(fleet) as own:
        yield own


@pytest.fixture
def tools():
    """A toolset for the test to fill. One partition, so that every key shares it."""
    return Toolset("kit", partitions=1)


@pytest.fixture
def signals():
    """Events by name."""
    return defaultdict(asyncio.Event)
