"""`toolrail submit`."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Annotated

import typer

from ....contracts.messages import Call, Result
from ....infra.errors import ToolrailError
from ..progress import progress
from ..terminal import JsonFlag, print_json, tell
from .calls import PrincipalOption, TenantOption, describe, principal_of

if TYPE_CHECKING:
    from ....producers import Client, Pending
    from ..callfile import Line

# Enough to fill the workers' batches, and all that may still run after an interruption.
MAX_IN_FLIGHT = 1000


def submit(
    file: Annotated[
        typer.FileBinaryRead, typer.Argument(help="JSON Lines or an array; - is stdin.")
    ],
    principal: PrincipalOption = None,
    tenant: TenantOption = None,
    wait: Annotated[
        float, typer.Option(min=0, help="Give up after this many seconds without a result.")
    ] = 60,
    json: JsonFlag = False,
) -> None:
    """Send a file of calls and print their results. Sending it again repeats nothing.

    Each is a call in the wire format, or a tool call as OpenAI or Anthropic send it.
    """
    from ..callfile import read_calls

    lines = read_calls(file.read(), principal_of(principal, tenant))
    if not lines:
        tell("The file has no calls.")
        return
    report = _Report(lines, json)
    try:
        asyncio.run(_send(lines, wait, report))
    finally:
        report.finish()
    raise typer.Exit(report.statuses["ok"] != len(lines))


class _Report:
    """Prints results in the file's order, each as soon as those before it have come."""

    def __init__(self, lines: list["Line"], json: bool) -> None:
        self._lines = lines
        self._json = json
        self._early: dict[int, Result] = {}
        self._next = 0
        self.begun = False
        self.statuses = Counter[str]()

    def add(self, index: int, result: Result) -> None:
        self.statuses[result.status] += 1
        self._early[index] = result
        while self._next in self._early:
            self._print(self._next, self._early.pop(self._next))
            self._next += 1

    def finish(self) -> None:
        if not self.begun:
            return
        for index, result in sorted(self._early.items()):
            self._print(index, result)
        total = len(self._lines)
        counts = [f"{count:,} {status}" for status, count in self.statuses.most_common()]
        if missing := total - self.statuses.total():
            counts.append(f"{missing:,} with no result")
        tell(f"{total:,} call{'s' * (total != 1)}: {', '.join(counts)}.")
        if missing:
            tell(
                f"The first with no result is {self._lines[self._next].place}, and those "
                "that were sent may still run. Submit the same file again to go on."
            )
        if self.statuses["ok"] != total and not all(line.has_own_id for line in self._lines):
            tell(
                "Put calls that you mend in a file of their own: "
                "an edited file has new ids, so all of it would run again."
            )

    def _print(self, index: int, result: Result) -> None:
        if self._json:
            print_json(result)
        else:  # `print`, which the progress bar makes room for
            print(f"{self._lines[index].place}  {describe(result)}", flush=True)


async def _send(lines: list["Line"], wait: float, report: _Report) -> None:
    from ....producers import Client

    async with Client() as client:
        report.begun = True
        results = _results(client, [line.call for line in lines], wait)
        with progress("calls", len(lines), "have a result") as show:
            async with contextlib.aclosing(results):
                async for index, result in results:
                    report.add(index, result)
                    show(report.statuses.total())


async def _results(
    client: "Client", calls: list[Call], wait: float
) -> AsyncGenerator[tuple[int, Result]]:
    """Send in order, and yield results as they come, so that a slow key holds up no other."""
    answered: asyncio.Queue[tuple[int, Result]] = asyncio.Queue()
    waiting: dict[int, asyncio.Task[None]] = {}

    async def listen(index: int, pending: "Pending") -> None:
        answered.put_nowait((index, await pending.result()))

    sent = 0
    try:
        while sent < len(calls) or waiting:
            if answered.empty():
                batch = calls[sent : sent + MAX_IN_FLIGHT - len(waiting)]
                for pending in await client._submit_or_answer(batch) if batch else ():
                    waiting[sent] = asyncio.create_task(listen(sent, pending))
                    sent += 1
            try:
                async with asyncio.timeout(wait):
                    index, result = await answered.get()
            except TimeoutError:
                raise ToolrailError(
                    f"No result came for {wait:g} s. Check that a worker is running, "
                    "or raise --wait."
                ) from None
            del waiting[index]
            yield index, result
    finally:
        for task in waiting.values():
            task.cancel()
