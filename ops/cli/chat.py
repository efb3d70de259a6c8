"""`toolrail chat`."""

import asyncio
import uuid
from typing import TYPE_CHECKING, Annotated

import typer

from ...contracts.messages import Principal
from ...infra.errors import ToolrailError
from .calls import PrincipalOption, TenantOption, describe, principal_of
from .terminal import JsonFlag, print_json, say, tell

if TYPE_CHECKING:
    from ...producers import Run


def chat(
    prompt: Annotated[str, typer.Argument(help="The request.")],
    model: Annotated[
        str, typer.Option(help="openai-chat:NAME, with OPENAI_API_KEY and OPENAI_BASE_URL.")
    ],
    run_id: Annotated[
        str | None, typer.Option(help="The ids of the run's calls are made from it.")
    ] = None,
    principal: PrincipalOption = None,
    tenant: TenantOption = None,
    json: JsonFlag = False,
) -> None:
    """Let a model serve one request with the tools. The exit code is 0 only if the run is done."""
    if run_id == "":
        raise ToolrailError("--run-id is empty. Give each request its own, or leave it out.")
    run_id = run_id or str(uuid.uuid4())
    try:
        run = asyncio.run(_run(prompt, model, run_id, principal_of(principal, tenant)))
    except KeyboardInterrupt:
        tell(f"Stopped. Calls that run {run_id!r} has sent may still run.")
        raise
    if json:
        print_json(vars(run))
    else:
        for result in run.results:
            tell(describe(result))
        if run.text:
            say(run.text)
    if run.status != "done":
        tell(f"{run.status}: {run.reason}")
        raise typer.Exit(1)


async def _run(prompt: str, model: str, run_id: str, principal: Principal | None) -> "Run":
    from ...producers import Agent, Client

    client = Client()
    agent = Agent(model=model, client=client)  # a mistake in the model's name needs no broker
    async with client:
        return await agent.run(prompt, principal=principal, run_id=run_id)
