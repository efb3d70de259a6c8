"""What a release keeps for good. `python -m tests.docs.test_surface` writes surface.txt anew."""

import ast
import dataclasses
import dis
import importlib
import inspect
import re
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

from tests.support.fleet import ROOT
from toolrail.infra.settings import WorkerSettings
from toolrail.ops.cli import app
from toolrail.ops.gateway.app import application
from toolrail.ops.gateway.gateway import Gateway
from toolrail.ops.gateway.routes import mcp
from toolrail.ops.gateway.settings import GatewaySettings
from toolrail.ops.testing.rig import Rig
from toolrail.ops.testing.single import run_one

PINNED = Path(__file__).with_name("surface.txt")
PACKAGES = "contracts", "infra", "ops", "producers", "tools", "workers"
# Read as text, since importing every framework takes seconds.
ADAPTERS = "langchain", "openai_agents", "pydantic_ai", "sqlalchemy", "django"
# For toolrail's other packages. The docs never name them.
INTERNAL = {
    "Client.namespace",
    "Toolset.open",
    "Toolset.require_principal",
    "Toolset.tools",
    "Toolset.versions",
    "MCPToolset.open",
}
UNIMPORTED = {"Connection": list, "Record": None}  # hints under TYPE_CHECKING
HANDED_OUT = {"BlockingPending", "Pending", "Rig"}  # which users don't construct


def sources():
    return [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]


def modules():
    for file in sources():
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        body = ast.parse(file.read_bytes()).body
        for node in body:
            match node:
                case ast.Assign(targets=[ast.Name("__all__")]):
                    yield f"toolrail.{module}", ast.literal_eval(node.value), body


def names():
    for module, listed, _ in modules():
        yield f"from {module}", listed


def members():
    """Parameters, methods, attributes and fields, with those of the models that they lead to."""
    found = [Rig, run_one]
    for module, listed, body in modules():
        if module.endswith(ADAPTERS):
            for node in (node for node in body if getattr(node, "name", None) in listed):
                given = (each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg))
                yield f"{module.rpartition('.')[2]}.{node.name}", list(given)
        else:
            found += (getattr(importlib.import_module(module), name) for name in listed)
    seen = []
    for each in found:  # which grows
        if (inspect.isclass(each) or inspect.isfunction(each)) and each not in seen:
            seen.append(each)
            yield from ((name, []) for name in attributes(each))
            for name, part in parts(each):
                hints = typing.get_type_hints(part, localns=UNIMPORTED)
                found += filter(is_model, (kind for hint in hints.values() for kind in kinds(hint)))
                yield name, fields(part) if is_model(part) else parameters(part, hints)


def parts(owner):
    name = "toolrail_call" if owner is run_one else owner.__name__
    if is_model(owner) or inspect.isfunction(owner):
        yield name, owner
    elif is_ours(owner.__init__) and name not in HANDED_OUT:
        yield name, owner.__init__
    for method, value in inspect.getmembers(owner) if inspect.isclass(owner) else ():
        function = getattr(value, "fget", value)
        if is_ours(function) and method[0] != "_" and f"{name}.{method}" not in INTERNAL:
            yield f"{name}.{method}", function


def attributes(owner):
    if inspect.isclass(owner) and is_ours(owner.__init__) and not is_model(owner):
        steps = dis.get_instructions(owner.__init__)
        stored = {step.argval for step in steps if step.opname == "STORE_ATTR"}
        yield from {f"{owner.__name__}.{name}" for name in stored if name[0] != "_"} - INTERNAL


def is_ours(value):
    return inspect.isfunction(value) and value.__module__.startswith("toolrail.")


def is_model(kind):
    ours = inspect.isclass(kind) and kind.__module__.startswith("toolrail.")
    return ours and (issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind))


def kinds(hint):
    inside = hint if isinstance(hint, list) else typing.get_args(hint)
    return [hint, *(kind for each in inside for kind in kinds(each))]


def fields(model):
    if issubclass(model, BaseModel):
        return [*model.model_fields, *model.model_computed_fields]
    return [each.name for each in dataclasses.fields(model) if each.init and each.name[0] != "_"]


def parameters(function, hints):
    given = []
    for name in inspect.signature(function).parameters:
        unpacked = typing.get_origin(hints.get(name)) is typing.Unpack
        given += typing.get_args(hints[name])[0].__annotations__ if unpacked else [name]
    return [name for name in given if name != "self" and name[0] != "_"]


def commands(command, path="toolrail"):
    flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
    yield path, [flag for flag in flags if flag.startswith("-")]
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def settings():
    found = {f"TOOLRAIL_{n.upper()}" for s in (WorkerSettings, GatewaySettings) for n in fields(s)}
    for file in sources():
        found.update(re.findall(r'environ\.get\("(TOOLRAIL_\w+)"', file.read_text()))
    return [(name, []) for name in found]


def bodies(document):
    for name, schema in document["components"]["schemas"].items():
        yield name, list(schema.get("properties", ()))


def routes(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            given = operation.get("parameters", ())
            yield f"{method.upper()} {path}", [p["name"] for p in given if p["in"] != "path"]
    for route in mcp.router.routes:
        yield f"{' '.join(route.methods)} {route.path}", []


def surface():
    document, command = application(Gateway()).openapi(), typer.main.get_command(app)
    lists = names(), members(), commands(command), settings(), routes(document), bodies(document)
    lines = (
        f"{owner}: {' '.join(sorted(words))}".removesuffix(": ")
        for each in lists
        for owner, words in sorted(each)
    )
    return list(dict.fromkeys(lines))  # most bodies are Admin's models


def test_the_public_surface_is_the_pinned_one():
    """Pin an addition by writing the file anew. What was released may not be taken away."""
    assert surface() == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
