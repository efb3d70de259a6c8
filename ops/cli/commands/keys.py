"""`toolrail keys`."""

import asyncio
from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from ..options import Priority
from ..terminal import JsonFlag, print_json, print_table, say, tell

if TYPE_CHECKING:
    from ...gateway.keys import Keys

T = TypeVar("T")

app = typer.Typer(help="Make and revoke the gateway's API keys.", no_args_is_help=True)


class Role(StrEnum):
    submit = "submit"
    approve = "approve"
    operate = "operate"


def _with_keys(work: Callable[["Keys"], Awaitable[T]]) -> T:
    from ...gateway.keys import Keys

    async def run() -> T:
        async with Keys() as keys:
            return await work(keys)

    return asyncio.run(run())


@app.command()
def create(
    role: Annotated[list[Role], typer.Option(case_sensitive=False, help="Repeat it for several.")],
    principal: Annotated[str | None, typer.Option(help="Who uses it.")] = None,
    tenant: Annotated[
        str | None, typer.Option(help="Without one, an operate key sees the whole fleet.")
    ] = None,
    acts_for_users: Annotated[
        bool, typer.Option("--acts-for-users", help="It may name any principal of its tenant.")
    ] = False,
    rate: Annotated[str | None, typer.Option(help="Its requests, such as 20/s.")] = None,
    max_priority: Annotated[
        Priority, typer.Option(case_sensitive=False, help="The highest that its calls may have.")
    ] = Priority.high,
    json: JsonFlag = False,
) -> None:
    """Make a key, and print its token, this once."""
    key, token = _with_keys(
        lambda keys: keys.create(
            [each.value for each in role],
            principal=principal,
            tenant=tenant,
            acts_for_users=acts_for_users,
            rate=rate,
            max_priority=max_priority.value,
        )
    )
    if json:
        print_json({"token": token, **dict(key)})
    else:
        say(token)
        tell(f"That is the token of key {key.id}. It can't be shown again.")


@app.command("list")
def list_keys(json: JsonFlag = False) -> None:
    """List the keys, without their tokens."""
    keys = _with_keys(lambda keys: keys.every())
    if json:
        print_json(keys)
    elif not keys:
        tell("There are no keys.")
    else:
        print_table(
            (
                *("id", "roles", "principal", "tenant"),
                *("acts for users", "rate", "priority up to", "created", "revoked"),
            ),
            (
                (
                    *(key.id, ", ".join(key.roles), key.principal, key.tenant),
                    *("yes" if key.acts_for_users else None, key.rate, key.max_priority),
                    *(at and f"{at:%F}" for at in (key.created_at, key.revoked_at)),
                )
                for key in keys
            ),
        )


@app.command()
def revoke(id: Annotated[str, typer.Argument(help="From `toolrail keys list`.")]) -> None:
    """Refuse a key from its next request on, at every gateway, and end its logins."""
    _with_keys(lambda keys: keys.revoke(id))
    tell(f"Revoked key {id}.")
