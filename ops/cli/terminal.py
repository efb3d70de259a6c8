"""What every command prints with: data to stdout, all else to stderr, users' text as text."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from pydantic_core import to_jsonable_python
from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...contracts.jsontext import printable
from ...infra.errors import ToolrailError
from ...infra.telemetry.export import export_traces
from ...infra.telemetry.logs import JsonFormatter, TextFormatter

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# A log collector reads these commands. A person reads the others, also through a pipe.
_SERVICES = {"worker", "relay", "serve", "mcp"}

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(text: str) -> str:
    """Keep the line breaks, and escape every other control character."""
    return "\n".join(map(printable, text.split("\n")))


def say(text: str) -> None:
    out.print(plain(text), soft_wrap=True)


def tell(text: str) -> None:
    err.print(plain(text), soft_wrap=True)


def print_json(data: Any) -> None:
    print(json.dumps(data, default=to_jsonable_python), flush=True)


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    lines = [list(headings), *([printable(str("" if c is None else c)) for c in r] for r in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    width = sum(widths) + 3 * (len(widths) - 1)
    # A pipe has no width, and an id that is folded can't be copied or searched for.
    if out.is_terminal and width > out.width:  # rich can fold, but takes a millisecond for a row
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in lines[0]:
            table.add_column(heading, overflow="fold")
        for line in lines[1:]:
            table.add_row(*map(Text, line))
        return out.print(table)
    first, *rest = ("   ".join(map(set_cell_size, line, widths)) for line in lines)
    print("\n".join([first, "─" * width, *rest]), flush=True)


def some(keys: Sequence[str]) -> str:
    """For a cell of a table."""
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if keys[3:] else "")


def set_up_logging() -> None:
    """And the export of traces, if the variables ask for it."""
    is_collected = not _SERVICES.isdisjoint(sys.argv[1:2]) and not sys.stderr.isatty()
    chosen = os.environ.get("TOOLRAIL_LOG_FORMAT") or ("json" if is_collected else "text")
    if chosen not in ("text", "json"):
        tell("error: TOOLRAIL_LOG_FORMAT must be text or json.")
        sys.exit(1)
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if chosen == "text" else JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(chosen == "json")
    logging.getLogger("toolrail").setLevel(logging.INFO)
    # In an outage it logs every try to connect. toolrail says what that means, once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    if "--help" not in sys.argv:
        export_traces()


def confirm(question: str, verb: str, done: str) -> None:
    """Raise unless the answer is yes. `verb` and `done` are such as "erase" and "erased"."""
    try:
        typer.confirm(question, abort=True, err=True)
    except typer.Abort:
        advice = "" if sys.stdin.isatty() else f" Pass --yes to {verb} without being asked."
        raise ToolrailError(f"Nothing was {done}.{advice}") from None
