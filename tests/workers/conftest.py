import asyncio
from collections import defaultdict

import pytest

from toolrail.tools import Toolset


@pytest.fixture
def tools():
    """A toolset for the test to fill. One partition, so that every key shares it."""
    return Toolset("kit", partitions=1)


@pytest.fixture
def signals():
    """Events by name."""
    return defaultdict(asyncio.Event)
