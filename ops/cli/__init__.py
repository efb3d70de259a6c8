"""The `toolrail` command."""

import sys
from collections.abc import Callable

import typer

from ...infra.errors import ToolrailError
from .commands import (
    approvals,
    calls,
    chat,
    dead_letters,
    demo,
    deploy,
    erase,
    evaluate,
    fleet,
    init,
    keys,
    mcp,
    relay,
    runs,
    schedules,
    sealing,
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

_PANELS: dict[str, dict[str, Callable[..., None] | typer.Typer]] = {
    "Start": {"demo": demo.demo, "init": init.init, "up": stack.up, "down": stack.down},
    "Serve": {"worker": worker.worker, "relay": relay.relay, "serve": serve.serve, "mcp": mcp.mcp},
    "Send calls": {"call": calls.call, "submit": submit.submit, "chat": chat.chat},
    "See and measure": {
        "status": seeing.status,
        "stats": stats.stats,
        "eval": evaluate.evaluate,
        "calls": seeing.app,
        "runs": runs.app,
        "tools": tools.app,
    },
    "Step in": {
        "pause": fleet.pause,
        "resume": fleet.resume,
        "approvals": approvals.app,
        "schedules": schedules.app,
        "dlq": dead_letters.app,
    },
    "Data": {
        "erase": erase.erase,
        "erasures": erase.erasures,
        "prune": erase.prune,
        "sealing": sealing.app,
    },
    "Deploy": {
        "provision": deploy.provision,
        "migrate": deploy.migrate,
        "doctor": deploy.doctor,
        "repartition": fleet.repartition,
        "redefine": fleet.redefine,
        "keys": keys.app,
    },
}
for _panel, _commands in _PANELS.items():
    for _name, _command in _commands.items():
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_name, rich_help_panel=_panel)
        else:
            app.command(_name, rich_help_panel=_panel)(_command)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    set_up_logging()
    try:
        app(prog_name="toolrail")
    except ToolrailError as error:
        tell(f"error: {error}")
        sys.exit(1)
