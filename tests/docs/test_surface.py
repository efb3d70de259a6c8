"""What a release keeps for good. `python -m tests.docs.test_surface` writes surface.txt anew."""

import ast
import inspect
from pathlib import Path

import typer

from tests.support.fleet import ROOT
from toolrail.infra.settings import WorkerSettings
from toolrail.ops import Admin
from toolrail.ops.cli import app
from toolrail.ops.gateway import mcp
from toolrail.ops.gateway.app import application
from toolrail.ops.gateway.gateway import Gateway
from toolrail.ops.gateway.settings import GatewaySettings

PINNED = Path(__file__).with_name("surface.txt")
PACKAGES = "contracts", "infra", "ops", "producers", "tools", "workers"


def names():
    """From the text, since importing every framework takes seconds."""
    for file in (file for package in PACKAGES for file in (ROOT / package).rglob("*.py")):
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(file.read_bytes()).body:
            match node:
                case ast.Assign(targets=[ast.Name("__all__")]):
                    yield f"from toolrail.{module}", ast.literal_eval(node.value)


def methods():
    for name, method in inspect.getmembers(Admin, inspect.isfunction):
        if not name.startswith("_"):
            yield f"Admin.{name}", list(inspect.signature(method).parameters)[1:]


def commands(command, path="toolrail"):
    flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
    yield path, [flag for flag in flags if flag.startswith("-")]
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def settings():
    for name in {*WorkerSettings.model_fields, *GatewaySettings.model_fields}:
        yield f"TOOLRAIL_{name.upper()}", []


def routes():
    for path, operations in application(Gateway()).openapi()["paths"].items():
        for method, operation in operations.items():
            given = operation.get("parameters", ())
            yield f"{method.upper()} {path}", [p["name"] for p in given if p["in"] != "path"]
    for route in mcp.router.routes:
        yield f"{' '.join(route.methods)} {route.path}", []


def surface():
    parts = names(), methods(), commands(typer.main.get_command(app)), settings(), routes()
    return [
        f"{owner}: {' '.join(sorted(members))}".removesuffix(": ")
        for part in parts
        for owner, members in sorted(part)
    ]


def test_the_public_surface_is_the_pinned_one():
    """Pin an addition by writing the file anew. What was released may not be taken away."""
    assert surface() == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
