"""A run on a terminal, as it happens, with a person to decide."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import AsyncGenerator
from concurrent.futures import Future

from ...contracts.arguments.problems import clip
from ...contracts.jsontext import printable
from ...infra.errors import ToolrailError
from ...producers import Call, Notice, Result, Run
from ..admin import Admin
from .commands.calls import describe
from .terminal import err, plain, say, tell

_LINE_CHARS = 400


async def show(events: AsyncGenerator[str | Call | Notice | Result | Run, None]) -> Run:
    in_line = wrote = False
    async with contextlib.aclosing(events):
        async for event in events:
            if isinstance(event, str):
                print(plain(event), end="", flush=True)
                in_line = wrote = True
                continue
            if in_line:
                print(flush=True)
                in_line = False
            match event:
                case Call():
                    tell(printable(f"call  {event.tool}  {event.id}"))
                case Result():
                    tell(clip(describe(event), _LINE_CHARS))
                case Notice(kind="retrying" | "throttled" | "informed" | "deferred"):
                    tell(printable(f"{event.kind}  {event.tool}  {event.preview or event.message}"))
                case Run():
                    run = event
    if run.text and not wrote:  # it had ended before
        say(run.text)
    return run


async def decide(notice: Notice) -> bool:
    if notice.autonomy != "confirm":  # someone other than the caller must
        return False
    await asyncio.sleep(0)  # for `show` to catch up
    tell(printable(f"{notice.tool} would do this: {notice.preview}"))
    answer: str | None = ""
    while answer not in ("y", "yes", "n", "no"):
        if (answer := await ask("Go ahead? [y/n] ")) is None:
            return False
        answer = answer.lower()
    try:
        async with Admin() as admin:
            decision = admin.approve if answer.startswith("y") else admin.deny
            await decision(notice.id, toolset=notice.toolset, tenant=notice.tenant or "")
    except ToolrailError as error:
        tell(f"error: {error}")
        return False
    return True


async def ask(question: str) -> str | None:
    """A line, or None at the end. Read in a thread that Ctrl-C need not wait for."""
    err.print(question, end="")
    line = Future[bytes]()
    line.set_running_or_notify_cancel()

    def read() -> None:
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
            line.set_result(stdin.readline())

    threading.Thread(target=read, daemon=True).start()
    data = await asyncio.wrap_future(line)
    return data.decode("utf-8-sig", errors="replace").strip() if data else None
