import pytest

from tests.support.chat import chat
from tests.support.desk import desk
from toolrail.producers.agent import loop

__all__ = ["chat", "desk"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Where runs are saved."""
    monkeypatch.setenv("TOOLRAIL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def clocks(monkeypatch):
    """Each run's `asyncio.Timeout` for its budget of seconds, for the test to read or end."""
    found, dispatch = [], loop.Dispatch

    def watched(options, journal, emit, clock):
        found.append(clock)
        return dispatch(options, journal, emit, clock)

    monkeypatch.setattr(loop, "Dispatch", watched)
    return found
