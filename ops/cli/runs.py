"""`toolrail runs`."""

import asyncio
import contextlib
import json as jsonlib
from typing import Annotated, Any

import typer

from ...contracts.jsontext import printable
from ...infra.errors import ToolrailError
from ...infra.settings import Settings
from .terminal import JsonFlag, print_json, say

app = typer.Typer(help="Read the agent loop's saved runs.", no_args_is_help=True)


@app.command()
def show(
    id: Annotated[str, typer.Argument(help="The run's id.")],
    tenant: Annotated[str | None, typer.Option(help="The tenant of its principal.")] = None,
    store: Annotated[
        str | None, typer.Option(help="Its folder or PostgreSQL URL, if not the default.")
    ] = None,
    as_eval: Annotated[bool, typer.Option("--as-eval", help="Print a case for `eval`.")] = False,
    json: JsonFlag = False,
) -> None:
    """Print a run's turns, with their calls and results."""
    from ...producers import FolderStore, Store
    from ...producers.agent.journal import Journal
    from ...producers.postgres import PostgresStore
    from ..measure.transcript import Transcript

    async def load() -> Transcript:
        async with contextlib.AsyncExitStack() as opened:
            saved: Store = FolderStore(store)
            if store and "://" in store:
                saved = await opened.enter_async_context(PostgresStore(store))
            journal = Journal(saved, Settings.load().namespace, tenant, id)
            if not await journal.load():
                raise ToolrailError(f"No run {id!r} is saved. Check --tenant and --store.")
            return Transcript(journal.state)

    transcript = asyncio.run(load())
    if as_eval:
        print_json(transcript.case())
    elif json:
        print_json(transcript.story())
    else:
        _print(transcript.story())


def _print(story: dict[str, Any]) -> None:
    lines = [f"request: {story['prompt']}"]
    for number, turn in enumerate(story["turns"], 1):
        lines.append(f"turn {number}: {turn['text']}".rstrip())
        for call in turn["calls"]:
            lines.append(f"  {call['id']}  {call['tool']}  {_json(call['arguments'])}")
            if error := call.get("error"):
                applied = f" (applied: {call['applied']})" if call["applied"] else ""
                lines.append(f"    {error['code']}{applied}: {error['message']}")
            else:
                output = _json(call["output"]) if "output" in call else ""
                lines.append(f"    {call['status']}  {output}".rstrip())
    if story["failed_writes"]:
        lines.append(f"not known to be applied: {', '.join(story['failed_writes'])}")
    lines.append(": ".join(filter(None, (story["status"], story["reason"]))))
    say("\n".join(map(printable, lines)))


def _json(value: Any) -> str:
    return jsonlib.dumps(value, ensure_ascii=False)
