"""`toolrail init`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from ....infra.errors import ToolrailError
from ..terminal import tell

_FILES = ("orders.py", "test_orders.py")
_NEXT = """Wrote {} and {}. In that folder:

  toolrail up
  pytest
  toolrail worker orders:orders --reload
  toolrail call get_order '{{"order_id": "A-104"}}'
  toolrail chat --model openai:NAME --principal ann 'Refund $5 of order A-104.'"""


def init(
    folder: Annotated[Path, typer.Argument(help="It is made if it is missing.")] = Path(),
) -> None:
    """Write a small toolset and its tests, to start from."""
    paths = [folder / name for name in _FILES]
    try:
        if taken := [path for path in paths if path.exists()]:
            raise ToolrailError(f"{taken[0]} exists already. Nothing was written.")
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            with path.open("xb") as file:
                file.write(
                    (files("toolrail.ops.cli") / "starter" / f"{path.name}.txt").read_bytes()
                )
    except OSError as error:
        raise ToolrailError(f"Can't write in {folder}: {error.strerror}.") from None
    tell(_NEXT.format(*paths))
