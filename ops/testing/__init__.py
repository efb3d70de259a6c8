"""Fixtures for testing your own tools. pytest loads this everywhere, so it imports little."""

import contextlib
import os
import secrets
import tempfile
import warnings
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


@pytest.fixture(scope="session")
def _toolrail_db_use() -> Iterator[set[tuple[str, bool]]]:
    """Transactional tools that have succeeded, each with whether it has used `ctx.db` then."""
    from ..wording import never_uses_db

    seen = set[tuple[str, bool]]()
    yield seen
    for tool in sorted({tool for tool, _ in seen if (tool, True) not in seen}):
        warnings.warn(never_uses_db(tool), stacklevel=1)


@pytest.fixture
def toolrail_call(_toolrail_db_use: set[tuple[str, bool]]) -> "Callable[..., Result]":
    """Run one call through a worker's validation and authorization, with no servers."""
    from .single import run_one

    def call(toolset: "Toolset", *arguments: Any, **options: Any) -> "Result":
        result = run_one(toolset, *arguments, **options)
        if result.status == "ok" and toolset.tools[result.tool].spec.effect == "transactional":
            _toolrail_db_use.add((result.tool, False))
        return result

    return call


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
    _toolrail_stack: "Addresses",
    _toolrail_db_use: set[tuple[str, bool]],
    monkeypatch: pytest.MonkeyPatch,
    tmp_path: Path,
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
            rig = Rig(sandbox, toolset, settings)
            sandbox.undo.callback(lambda: _toolrail_db_use.update(rig._db_use()))
            return rig

        yield start
