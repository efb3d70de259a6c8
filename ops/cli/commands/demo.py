"""`toolrail demo`."""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

from ..terminal import JsonFlag, out, plain, print_json, tell

if TYPE_CHECKING:
    from ...demo.story import Story

MIN_COLUMNS, MAX_COLUMNS = 80, 100


def demo(
    model: Annotated[
        str | None, typer.Option(help="A real model, as openai:NAME, instead of the script.")
    ] = None,
    console: Annotated[
        bool, typer.Option("--console", help="Then keep the console open on its data.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Run an agent on two workers, draw what happened, and check it. Starts what it needs."""
    from ....producers.providers.provider import Provider
    from ...demo.script import ScriptedModel
    from ...demo.show import perform

    player = ScriptedModel() if model is None else Provider(model)
    asyncio.run(perform(player, lambda story: _show(story, model, json), console=console))


def _show(story: "Story", model: str | None, json: bool) -> None:
    from ...demo.claims import check
    from ...demo.script import ATTEMPT_SECONDS, CUSTOMER, PROMPT
    from ...demo.timeline import timeline, verdicts

    claims = check(story, scripted=model is None)
    failed = [claim.name for claim in claims if claim.held is False]
    if json:
        print_json({"ok": not failed, "model": model or "scripted", "claims": claims} | vars(story))
    else:
        out.width = min(max(out.width, MIN_COLUMNS), MAX_COLUMNS)
        who = (
            f"The model is {model}."
            if model
            else "The model is scripted; --model takes a real one."
        )
        out.print("\nAn agent's calls, through Kafka to two workers", style="bold")
        out.print(
            plain(
                f"{who} Times are measured in the workers, where the demo adds "
                f"{ATTEMPT_SECONDS:g} s to each attempt and makes the mail service fail.\n"
            ),
            style="dim",
        )
        out.print(f"{CUSTOMER.id}: {PROMPT}\n")
        for row in timeline(story, out.width):
            out.print(row)
        out.print(plain(f"\nagent: {story.run.text}\n"))
        out.print(verdicts(claims))
    if failed:
        tell(f"error: these claims did not hold: {', '.join(failed)}.")
        raise typer.Exit(1)
