"""`toolrail chat`."""

import asyncio
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ....contracts.jsontext import printable
from ....contracts.messages import Principal
from ....infra.errors import ToolrailError
from ..terminal import JsonFlag, print_json, say, tell
from .calls import PrincipalOption, TenantOption, describe, principal_of

if TYPE_CHECKING:
    from ....producers import Agent, Run


def chat(
    model: Annotated[
        str, typer.Option(help="openai:NAME, anthropic:NAME or openai-chat:NAME, with its key set.")
    ],
    prompt: Annotated[
        str | None, typer.Argument(help="The request. With none, each line that you type is one.")
    ] = None,
    run_id: Annotated[str | None, typer.Option(help="A saved run with this id is resumed.")] = None,
    after: Annotated[str | None, typer.Option(help="Continue this run's conversation.")] = None,
    instructions: Annotated[str, typer.Option(help="The system prompt.")] = "",
    tool: Annotated[
        list[str] | None, typer.Option(help="Offer only the tools with these names or tags.")
    ] = None,
    principal: PrincipalOption = None,
    tenant: TenantOption = None,
    json: JsonFlag = False,
) -> None:
    """Let a model serve requests with the tools. The exit code is 0 only if the last is done."""
    from ....producers import Agent, Client
    from ..conversation import decide

    if run_id == "":
        raise ToolrailError("--run-id is empty. Give each request its own, or leave it out.")
    talks = prompt is None and run_id is None
    if talks and json:
        raise ToolrailError("--json needs a prompt, or the --run-id of a saved run.")
    live = talks or (not json and sys.stdin.isatty() and sys.stdout.isatty())
    agent = Agent(  # a mistake in the model's name needs no broker
        model=model,
        client=Client(),
        instructions=instructions,
        tools=tool,
        decide=decide if live else None,
    )
    who = principal_of(principal, tenant)

    async def serve() -> "Run | None":
        async with agent.client:
            if talks:
                return await _talk(agent, who, after)
            request = {"principal": who, "run_id": run_id or str(uuid.uuid4()), "after": after}
            return await _serve(agent, prompt, request, live=live, json=json)

    run = asyncio.run(serve())
    raise typer.Exit(run is not None and run.status != "done")


async def _talk(agent: "Agent", principal: Principal | None, after: str | None) -> "Run | None":
    from ..conversation import ask

    run = None
    while (line := await ask("> ")) is not None:
        if line:
            request = {"principal": principal, "run_id": str(uuid.uuid4()), "after": after}
            run = await _serve(agent, line, request, live=True, json=False)
            after = run.run_id if run.turns else after
    if after:
        tell(f"To go on from here, add --after {printable(after)}")
    return run


async def _serve(
    agent: "Agent", prompt: str | None, request: dict[str, Any], *, live: bool, json: bool
) -> "Run":
    from ..conversation import show

    with _resumable(request["run_id"]):
        run = await (
            show(agent.stream(prompt, **request)) if live else agent.run(prompt, **request)
        )
    if json:
        print_json({name: value for name, value in vars(run).items() if name != "steps"})
    elif not live:
        for result in run.results:
            tell(describe(result))
        if run.text:
            say(run.text)
    for notice in run.awaiting:
        tell(printable(f"{notice.id} awaits approval: {notice.preview}"))
    if run.failed_writes:
        tell(printable(f"Not known to be applied: {', '.join(run.failed_writes)}"))
    if run.status != "done":
        tell(f"{run.status}: {run.reason} The run's id is {run.run_id!r}.")
    return run


@contextmanager
def _resumable(run_id: str) -> Iterator[None]:
    try:
        yield
    except asyncio.CancelledError:
        tell(f"Stopped. Calls that were sent may still run. Resume with --run-id {run_id!r}.")
        raise
