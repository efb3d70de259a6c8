"""A small toolset that a test can watch and hold, served once for a whole module."""

import asyncio
import contextlib
import socket
from collections import defaultdict
from datetime import datetime
from typing import Any
from uuid import UUID

import pytest_asyncio
from pydantic import BaseModel

from tests.support.fleet import Fleet
from toolrail.tools import Context, RetryPolicy, ToolError, Toolset, TryAgain


class Seat(BaseModel):
    row: int


class Desk:
    """A test uses pages and gates with names of its own, since it shares the desk."""

    def __init__(self):
        self.pages = defaultdict(list)
        self.gates = defaultdict(asyncio.Event)
        self.toolset = desk = Toolset("desk")

        @desk.write(key="page:{page}")
        async def append(page: str, text: str = "") -> int:
            """Add a line to a page."""
            self.pages[page].append(text)
            return len(self.pages[page])

        @desk.write(key="page:{pages.*}")
        async def stamp(pages: list[str], text: str = "") -> None:
            """Add a line to each of several pages."""
            for page in pages:
                self.pages[page].append(text)

        @desk.write(key="page:{page}")
        async def hold(page: str) -> str:
            """Wait until the page's gate is opened."""
            self.pages[page].append("held")
            await self.gates[page].wait()
            return "released"

        @desk.write(
            key="page:{page}",
            autonomy="confirm",
            preview=lambda principal, arguments, ctx: f"Sign {arguments['page']}.",
            sensitive=["pin"],
            tags=["legal"],
        )
        async def sign(page: str, pin: str = "") -> str:
            """Sign a page, if someone agrees."""
            self.pages[page].append("signed")
            return "signed"

        @desk.write(key="page:{page}")
        async def tear(page: str, how: str = "crash") -> None:
            """Fail, either cleanly or with no way to tell what was done."""
            self.pages[page].append(how)
            if how != "well":
                raise RuntimeError if how == "crash" else ToolError("stuck", "It is stuck.")

        @desk.read(view=["rows.id"])
        async def index() -> dict[str, Any]:
            """Give more than a model needs."""
            return {"rows": [{"id": 1, "body": "long"}, {"id": 2, "body": "longer"}], "etag": "x"}

        @desk.read
        async def release(page: str) -> str:
            """Open a page's gate."""
            self.gates[page].set()
            return "opened"

        @desk.read
        async def echo(value: Any = None) -> Any:
            """Give the value back."""
            return value

        @desk.read
        async def whoami(ctx: Context) -> dict[str, Any]:
            """Give the call's principal and deadline."""
            return {"principal": ctx.principal, "deadline": ctx.deadline}

        @desk.read
        async def refuse(message: str) -> None:
            """End in an error."""
            raise ToolError("refused", message)

        @desk.write(key=None)
        async def crash() -> None:
            """Fail with no way to tell what was done."""
            raise RuntimeError("for the operator only")

        @desk.read(key="page:{page}", retry=RetryPolicy(base=0))
        async def flaky(ctx: Context, page: str) -> str:
            """Fail once, and then wait for the page's gate."""
            if ctx.attempt == 1:
                raise TryAgain("busy")
            await self.gates[page].wait()
            return "at last"

        @desk.read(key="{principal.tenant}/{trip}/{at}/{seat.row}")
        async def locate(trip: UUID, at: datetime, seat: Seat, note: Any = None) -> None:
            """Have a key whose parts can be spelled in many ways."""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def desk(stack, tmp_path_factory):
    desk, folder = Desk(), tmp_path_factory.mktemp("desk")
    async with Fleet(stack.running() or stack.up(), folder) as desk.fleet:
        await desk.fleet.serve(desk.toolset)
        desk.client = await desk.fleet.client()
        yield desk


@contextlib.contextmanager
def dead_address(*, silent=False):
    """A port of our own that refuses connections, or takes them and never answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if silent:
            held.listen()
        yield f"127.0.0.1:{held.getsockname()[1]}"
