"""`toolrail runs`."""

import asyncio
import json as jsonlib
import math
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ....contracts.jsontext import printable
from ....infra.errors import ToolrailError
from ....infra.settings import Settings
from ...runs import opened_store
from ..options import Until
from ..terminal import JsonFlag, print_json, print_table, say, tell

if TYPE_CHECKING:
    from ....producers.agent.saved import SavedRun
    from ....producers.agent.stores import ListedStore

app = typer.Typer(help="Read and delete the agent loop's saved runs.", no_args_is_help=True)

Whose = Annotated[str | None, typer.Option(help="The tenant of its principal.")]
Where = Annotated[str | None, typer.Option(help="A folder or PostgreSQL URL, if not the default.")]


async def _saved(store: "ListedStore", before: datetime | None) -> list["SavedRun"]:
    from ....producers.agent.saved import saved_runs

    until = before.timestamp() if before else math.inf
    return [run async for run in saved_runs(store, Settings.load().namespace, before=until)]


@app.command("list")
def list_runs(until: Until = None, store: Where = None, json: JsonFlag = False) -> None:
    """List the saved runs, the oldest first."""

    async def load() -> list["SavedRun"]:
        async with opened_store(store) as saved:
            return await _saved(saved, until)

    rows = [
        {
            "id": run.run_id,
            "tenant": run.tenant,
            "principal": run.principal and run.principal.id,
            "status": run.status,
            "saved_at": f"{run.saved_at:%FT%TZ}",
        }
        for run in asyncio.run(load())
    ]
    if json:
        print_json(rows)
    elif rows:
        print_table(tuple(rows[0]), ([each or "" for each in row.values()] for row in rows))
    else:
        tell("No run is saved.")


@app.command()
def delete(
    id: Annotated[str | None, typer.Argument(help="The run's id.")] = None,
    until: Until = None,
    tenant: Whose = None,
    store: Where = None,
) -> None:
    """Delete one run, or all that were last used before --until."""
    if (id is None) == (until is None):
        raise ToolrailError("Give a run's id or --until, and only one of the two.")

    def is_meant(run: "SavedRun") -> bool:
        is_theirs = run.tenant == (tenant or None)
        return is_theirs and run.run_id == id if id is not None else tenant is None or is_theirs

    async def remove() -> int:
        async with opened_store(store) as saved:
            runs = list(filter(is_meant, await _saved(saved, until)))
            for run in runs:
                await run.delete()
        return len(runs)

    if not (count := asyncio.run(remove())) and id is not None:
        raise ToolrailError(f"No run {id!r} is saved. Check --tenant and --store.")
    tell(f"Deleted {count:,}.")


@app.command()
def show(
    id: Annotated[str, typer.Argument(help="The run's id.")],
    tenant: Whose = None,
    store: Where = None,
    as_eval: Annotated[bool, typer.Option("--as-eval", help="Print a case for `eval`.")] = False,
    json: JsonFlag = False,
) -> None:
    """Print a run's turns, with their calls and results."""
    from ....producers.agent.journal import Journal
    from ...measure.transcript import Transcript

    async def load() -> Transcript:
        async with opened_store(store) as saved:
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
