import os
import tempfile
from pathlib import Path

import pytest

from tests.support.fleet import Fleet
from toolrail.infra.stack import Stack


def pytest_collection_modifyitems(items):
    for item in items:
        if "stack" in item.fixturenames:
            item.add_marker(pytest.mark.stack)


@pytest.fixture(scope="session")
def stack():
    """One stack for the run. TOOLRAIL_TEST_HOME names one to keep between runs."""
    if kept := os.environ.get("TOOLRAIL_TEST_HOME"):
        stack = Stack(Path(kept))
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
