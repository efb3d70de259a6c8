"""Writes the reference for commands, settings and the Python API from the code."""

import re
from pathlib import Path

import griffe
import typer

from toolrail.infra.settings import Settings, WorkerSettings
from toolrail.ops.cli import app
from toolrail.ops.gateway.settings import GatewaySettings
from toolrail.ops.relay.relay import RelaySettings

REFERENCE = Path(__file__).parents[1] / "reference"
WARNING = "<!-- `make reference` writes this page from the code. -->"
SETTINGS = {
    "Every process": Settings,
    "Workers": WorkerSettings,
    "The gateway": GatewaySettings,
    "The relay": RelaySettings,
}
# Each public module, with the keywords that its functions take but that nobody imports.
MODULES = {
    "tools": ["tools.options.Options"],
    "tools.mcp": [],
    "tools.sqlalchemy": [],
    "workers": [],
    "producers": ["producers.client.CallOptions"],
    **{f"producers.{name}": [] for name in ("asyncpg", "sqlalchemy", "django", "postgres")},
    **{f"producers.{name}": [] for name in ("faststream", "pydantic_ai", "langchain")},
    "producers.openai_agents": [],
    "ops": [],
}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([" ".join(str(cell).split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def commands(command, name):
    if (children := getattr(command, "commands", None)) is None or command.params:
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each not in arguments and not each.hidden]
        yield f"## {' '.join([name, *(each.name.upper() for each in arguments)])}"
        yield command.help or ""
        rows = [(f"`{each.name.upper()}`", each.help or "") for each in arguments if each.help]
        rows += [(flags(each), f"{each.help or ''} {default(each)}") for each in options]
        yield table(["Option", "Meaning"], rows) if rows else ""
    for word, child in sorted((children or {}).items()):
        yield from commands(child, f"{name} {word}")


def flags(option):
    return ", ".join(f"`{each}`" for each in (*option.opts, *option.secondary_opts))


def default(option):
    value = getattr(option.default, "value", option.default)
    return "Required." if option.required else f"Default: `{value}`." if value else ""


def about(part):
    return part.docstring.value if part.docstring else ""


def settings(load):
    yield (
        "Each setting is an environment variable. [Monitoring](../guides/monitor.md) has those for "
        "logs and traces, and [the local stack](local-stack.md) the one for its downloads."
    )
    for title, kind in SETTINGS.items():
        declared = load(f"{kind.__module__}.{kind.__name__}".removeprefix("toolrail."))
        rows = [
            (f"`TOOLRAIL_{name.upper()}`", setting(field), about(declared[name]))
            for name, field in kind.model_fields.items()
            if name in declared.members and about(declared[name])
        ]
        yield from (f"## {title}", about(declared), table(["Variable", "Default", "Meaning"], rows))


def setting(field):
    if field.default_factory:
        return "by platform"
    return "" if field.default in (None, "") else f"`{str(field.default).lower()}`"


def api(load):
    for name, keywords in MODULES.items():
        module = load(name)
        yield f"## toolrail.{name}"
        for part in [*(module[each] for each in module.exports), *map(load, keywords)]:
            yield f"### {part.name}"
            yield from described(part.final_target if part.is_alias else part)


def described(part):
    if part.is_function:
        yield f"`{signature(part, part.name)}`"
    elif part.is_class and "__init__" in part.members and "dataclass" not in part.labels:
        yield f"`{signature(part['__init__'], part.name)}`"
    yield about(part)
    members = part.all_members.values() if part.is_class else ()
    public = [each for each in members if not each.name.startswith(("_", "model_config"))]
    declared = [e for e in public if e.is_attribute and (e.annotation or e.docstring)]
    if rows := [(f"`{each.name}`", declaration(each), about(each)) for each in declared]:
        yield table(["Field", "Type", "Meaning"], rows)
    for method in (each for each in public if each.is_function):
        yield f"- `{signature(method, method.name)}` {' '.join(about(method).split())}".rstrip()


def declaration(field):
    kind = re.sub(r"^Annotated\[(.*?), .*", r"\1", str(field.annotation or ""))
    is_plain = re.fullmatch(r"[-\d._ *]+|'.+'|True|False", str(field.value))
    return f"`{kind} = {field.value}`" if is_plain else kind and f"`{kind}`"


def signature(function, name):
    stars = {"variadic positional": "*", "variadic keyword": "**"}
    words = []
    for each in function.parameters:
        if each.kind.value == "keyword-only" and "*" not in words:
            words.append("*")
        if star := stars.get(each.kind.value):
            words.append(star + each.name)
        elif each.name not in ("self", "cls", "_bare"):
            is_required = each.default is None or str(each.default).startswith("_")
            words.append(each.name if is_required else f"{each.name}={each.default}")
    return f"{'async ' * ('async' in function.labels)}{name}({', '.join(words)})"


def pages():
    package = griffe.load("toolrail", allow_inspection=False)
    written = {
        "commands.md": ("Commands", commands(typer.main.get_command(app), "toolrail")),
        "settings.md": ("Settings", settings(package.__getitem__)),
        "python.md": ("Python API", api(package.__getitem__)),
    }
    return {
        REFERENCE / name: "\n\n".join(filter(None, [WARNING, f"# {title}", *parts])) + "\n"
        for name, (title, parts) in written.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
