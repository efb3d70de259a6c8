"""`toolrail call`, and what the other commands that send calls share with it."""

import asyncio
import json as jsonlib
import uuid
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from ....contracts.jsontext import printable
from ....contracts.messages import Call, Principal, Result
from ....contracts.records import validate_call
from ....infra.errors import ToolrailError
from ..options import Priority, later
from ..progress import progress_of_call
from ..terminal import JsonFlag, print_json, say, tell

PrincipalOption = Annotated[
    str | None, typer.Option("--principal", help="The id of the user on whose behalf tools run.")
]
TenantOption = Annotated[str | None, typer.Option("--tenant", help="That user's tenant.")]


def call(
    tool: Annotated[str, typer.Argument(help="A name from `toolrail tools list`.")],
    arguments: Annotated[
        str | None, typer.Argument(metavar="[ARGS]", help="A JSON object.")
    ] = None,
    id: Annotated[
        str | None, typer.Option(help="An id acts once: sent again, it gives the same result.")
    ] = None,
    principal: PrincipalOption = None,
    tenant: TenantOption = None,
    after: Annotated[
        list[str] | None, typer.Option(help="The id of a call that goes first. May be repeated.")
    ] = None,
    delay: Annotated[
        datetime | None,
        typer.Option(parser=later, metavar="TIME", help="Not before: 2h, or a time with a zone."),
    ] = None,
    priority: Annotated[Priority | None, typer.Option(case_sensitive=False)] = None,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for the result.")] = 60,
    json: JsonFlag = False,
) -> None:
    """Send one call and print its output. The exit code is 0 only if it ends ok."""
    made = _checked(
        id=str(uuid.uuid4()) if id is None else id,
        tool=tool,
        arguments=arguments,
        principal=principal_of(principal, tenant),
        after=after or None,
        not_before=delay,
        priority=priority and priority.value,
    )
    try:
        result = asyncio.run(_send(made, wait, is_new=id is None))
    except KeyboardInterrupt:
        tell(f"Stopped waiting. Call {made.id!r} may still run.")
        raise
    if result is None:
        return tell(f"Sent call {made.id!r}. It is due at {made.not_before:%F %T%z}.")
    if json:
        print_json(result)
    elif result.error:
        tell(f"{result.status} ({result.error.code}): {result.error.message}")
        if result.applied in ("yes", "unknown"):
            tell(f"Call {result.id!r}, applied: {result.applied}. A new id could repeat the write.")
    elif result.output_omitted:
        tell("The call succeeded, but its output is too large or not JSON.")
    elif isinstance(result.output, str):
        say(result.output)
    else:
        say(jsonlib.dumps(result.output, ensure_ascii=False, indent=2))
    raise typer.Exit(result.status != "ok")


async def _send(made: Call, wait: float, *, is_new: bool) -> Result | None:
    """None if it is not due before the wait would be over."""
    from ....producers import Client

    async with Client() as client:
        with progress_of_call() as show:
            new = [made.id] if is_new else []
            (pending,) = await client._submit_or_answer([made], on_notice=show, new=new)
            is_far = (
                made.not_before and (made.not_before - datetime.now(UTC)).total_seconds() > wait
            )
            return None if is_far and not pending._is_settled else await pending.result(wait=wait)


def principal_of(id: str | None, tenant: str | None) -> Principal | None:
    if id is None and tenant is None:
        return None
    return _checked(id="-", tool="-", principal={"id": id, "tenant": tenant}).principal


def _checked(**fields: Any) -> Call:
    try:
        return validate_call(fields)
    except ValueError as error:
        raise ToolrailError(f"Nothing was sent. {error}.") from None


def describe(result: Result) -> str:
    """A result on one line."""
    if result.error:
        doubt = f" (applied: {result.applied})" if result.applied in ("yes", "unknown") else ""
        outcome = f"{result.error.code}{doubt}: {result.error.message}"
    elif result.output_omitted:
        outcome = "(the output is too large or not JSON)"
    else:
        outcome = jsonlib.dumps(result.output, ensure_ascii=False)
    return printable(f"{result.status}  {result.tool}  {outcome}")
