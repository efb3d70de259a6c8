"""Fixtures for testing your own tools. pytest loads this everywhere, so it imports little."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ...contracts import Result
    from ...infra.stack import Addresses
    from ...tools import Toolset
    from .rig import Rig

__all__ = ["toolrail_call", "toolrail_worker"]


@pytest.fixture
def toolrail_call() -> "Callable[..., Result]":
    """Run one call through a worker's validation and authorization, with no servers."""
    from .single import run_one

    return run_one


@pytest.fixture(scope="session")
def _toolrail_stack() -> "Iterator[Addresses]":
    """The local stack if it is up, or else one for this process. Never TOOLRAIL_KAFKA's."""
    from ...infra.settings import Settings
    from ...infra.stack import Stack

    if running := Stack(Settings.load().home).running():
        yield running
        return
    with tempfile.TemporaryDirectory(prefix="toolrail-test-") as home:
        stack = Stack(Path(home))
        try:
            yield stack.up()
        finally:
            stack.down()


@pytest.fixture
def toolrail_worker(
    _toolrail_stack: "Addresses", monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> "Iterator[Callable[..., Rig]]":
    """Start a worker for a toolset, in a new namespace and a new database on the local stack."""
    from .rig import Rig
    from .sandbox import Sandbox

    for name in [name for name in os.environ if name.upper().startswith("TOOLRAIL_")]:
        monkeypatch.delenv(name)
    with contextlib.closing(Sandbox(_toolrail_stack, f"test_{secrets.token_hex(6)}")) as sandbox:
        monkeypatch.setenv("TOOLRAIL_KAFKA", _toolrail_stack.kafka)
        monkeypatch.setenv("TOOLRAIL_POSTGRES", sandbox.postgres)
        monkeypatch.setenv("TOOLRAIL_NAMESPACE", sandbox.name)
        monkeypatch.setenv("TOOLRAIL_HOME", str(tmp_path / "toolrail"))  # for saved runs
        sandbox.open()

        def start(toolset: "Toolset", **settings: Any) -> Rig:
            return Rig(sandbox, toolset, settings)

        yield start
