"""The `toolrail` command."""

import sys

import typer

from ...infra.errors import ToolrailError
from . import (
    approvals,
    calls,
    chat,
    dead_letters,
    demo,
    deploy,
    evaluate,
    fleet,
    init,
    keys,
    mcp,
    runs,
    seeing,
    serve,
    stack,
    stats,
    submit,
    tools,
    worker,
)
from .terminal import set_up_logging, tell

app = typer.Typer(
    help="Runs the tool calls of LLM agents on a fleet of workers: in order, and once.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(init.init)
app.command()(stack.up)
app.command()(stack.down)
app.command()(demo.demo)
app.command()(worker.worker)
app.command()(serve.serve)
app.command()(mcp.mcp)
app.command()(calls.call)
app.command()(submit.submit)
app.command()(chat.chat)
app.command("eval")(evaluate.evaluate)
app.command()(deploy.provision)
app.command()(deploy.migrate)
app.command()(deploy.doctor)
app.command()(fleet.pause)
app.command()(fleet.resume)
app.command()(fleet.repartition)
app.command()(fleet.redefine)
app.command()(seeing.status)
app.command()(stats.stats)
seeing.app.command()(approvals.cancel)
app.add_typer(seeing.app, name="calls")
app.add_typer(approvals.app, name="approvals")
app.add_typer(keys.app, name="keys")
app.add_typer(runs.app, name="runs")
app.add_typer(tools.app, name="tools")
app.add_typer(dead_letters.app, name="dlq")


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    set_up_logging()
    try:
        app(prog_name="toolrail")
    except ToolrailError as error:
        tell(f"error: {error}")
        sys.exit(1)
