"""`toolrail sealing`."""

from typing import Annotated

import typer

from ..terminal import say, tell
from ..using import with_admin

app = typer.Typer(
    help="Manage the key that sensitive arguments are sealed to.", no_args_is_help=True
)


@app.command("new-key")
def new_key() -> None:
    """Print a new private key, for TOOLRAIL_SEALING_KEY. Changes nothing."""
    from ....contracts.sensitive import sealing

    say(sealing.new_key())


@app.command()
def rotate(
    lost: Annotated[
        bool, typer.Option("--lost", help="Give up the old key, and the open calls sealed to it.")
    ] = False,
) -> None:
    """Seal to the first key of TOOLRAIL_SEALING_KEY from now on, or else to a new one."""
    public = with_admin(lambda admin: admin.rotate_sealing_key(lost=lost))
    tell(f"Calls are now sealed to {public}.")
