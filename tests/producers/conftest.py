import pytest

from tests.support.chat import chat
from tests.support.desk import desk

__all__ = ["chat", "desk"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Where runs are saved."""
    monkeypatch.setenv("TOOLRAIL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
