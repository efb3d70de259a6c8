"""`toolrail calls` and `toolrail status`."""

import typer

app = typer.Typer(help="See and cancel calls.", no_args_is_help=True)


def status() -> None:
    """Show the workers, the backlog and what is waiting."""
