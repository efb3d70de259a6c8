"""Finding the toolset that `module:name` stands for."""

import importlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...infra.errors import ToolrailError

if TYPE_CHECKING:
    from ...tools import Toolset

_DECLARED = re.compile(rb"^(\w+)(?:: \w+)? *= *(?:\w+\.)*Toolset\(", re.MULTILINE)


def _targets(incomplete: str) -> list[str]:
    """By their text, since pressing Tab should run nobody's code."""
    files = [file for file in sorted(Path().glob("*.py")) if file.is_file()]
    found = (
        f"{f.stem}:{name.decode()}" for f in files for name in _DECLARED.findall(f.read_bytes())
    )
    return [target for target in found if target.startswith(incomplete)]


Target = Annotated[
    str,
    typer.Argument(
        metavar="MODULE:TOOLSET", help="Imported from the current folder.", autocompletion=_targets
    ),
]


def load_toolset(target: str) -> "Toolset":
    """An error in the module's own code keeps its traceback."""
    from ...tools import Toolset

    path, _, name = target.partition(":")
    module_name = path.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not all(module_name.split(".")):
        raise ToolrailError(f"{target!r} names no module. Write it like tools:shop.")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ToolrailError(f"There is no module {module_name!r} in {os.getcwd()}.") from None
    found = {n: value for n, value in vars(module).items() if isinstance(value, Toolset)}
    if name not in found:
        choices = " or ".join(f"{module_name}:{each}" for each in found)
        advice = f"Write {choices}." if found else "It defines none."
        raise ToolrailError(f"{target!r} names no Toolset in {module_name}. {advice}")
    return found[name]
