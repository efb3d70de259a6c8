"""What deploying a toolset's code would change for the callers of its live tools."""

from collections.abc import Iterable, Iterator

from pydantic import BaseModel

from ..keys import may_run_together, spelled
from ..messages import ToolSpec
from ..templates import shape_of
from .compatibility import differences

Versions = dict[int, ToolSpec]

_REDEFINE = "That needs `toolrail redefine`."
_REKEY = "That needs a new version that keeps one of the old keys, or `toolrail redefine`."


class Change(BaseModel):
    tool: str
    version: int
    breaking: bool = False
    argument: str | None = None
    message: str


def changes(toolset: str, live: Iterable[ToolSpec], code: Iterable[ToolSpec]) -> list[Change]:
    """`live` may hold other toolsets' tools, since a name is unique in the whole namespace."""
    after = _by_name(code)
    before = _by_name(spec for spec in live if spec.toolset == toolset or spec.name in after)
    return [
        change
        for name in sorted(before | after)
        for change in _tool(before.get(name, {}), after.get(name, {}))
    ]


def _by_name(specs: Iterable[ToolSpec]) -> dict[str, Versions]:
    found: dict[str, Versions] = {}
    for spec in specs:
        found.setdefault(spec.name, {})[spec.version] = spec
    return found


def _tool(live: Versions, code: Versions) -> Iterator[Change]:
    for version in sorted(live | code):
        old, new = live.get(version), code.get(version)
        if old and new:
            yield from _identity(old, new)
            yield from _version(old, new)
        elif new and live:
            lowest = " Calls that name no version will get it." if version == min(code) else ""
            yield _change(new, f"A new version.{lowest}")
            yield from _identity(live[min(live)], new)
        elif new:
            yield _change(new, "A new tool.")
        elif old and code:
            yield _change(old, f"Retired. Calls that name no version will get {min(code)}.")
        elif old:
            yield _change(old, "The tool was removed.", breaking=True)


def _identity(old: ToolSpec, new: ToolSpec) -> Iterator[Change]:
    """What decides a call's lanes. A new version may add or drop keys, but must keep one."""
    if old.toolset != new.toolset:
        yield _change(new, f"It belongs to the toolset {old.toolset}. {_REDEFINE}", breaking=True)
    if old.keys != new.keys:
        message = f"The key was {spelled(old.keys)}, and is now {spelled(new.keys)}."
        if old.version == new.version or not may_run_together(old.keys, new.keys):
            yield _change(new, f"{message} {_REKEY}", breaking=True)
        elif set(map(shape_of, old.keys)) != set(map(shape_of, new.keys)):
            yield _change(new, message)


def _version(old: ToolSpec, new: ToolSpec) -> Iterator[Change]:
    if old.effect != new.effect:
        yield _change(new, f"The effect was {old.effect}, and is now {new.effect}.", breaking=True)
    found = differences(old.input_schema, new.input_schema)
    for path, text, breaking in found:
        yield _change(new, f"{path or 'The arguments'}: {text}.", breaking=breaking, argument=path)
    if not found and old.input_schema != new.input_schema:
        yield _change(new, "The schema changed, and takes all that it took.")
    if old.description != new.description:
        yield _change(new, "The description changed.")
    if old.sensitive != new.sensitive:
        yield _change(new, f"The sensitive fields are now: {', '.join(new.sensitive) or 'none'}.")


def _change(spec: ToolSpec, message: str, *, breaking: bool = False, argument: str = "") -> Change:
    return Change(
        tool=spec.name,
        version=spec.version,
        breaking=breaking,
        argument=argument or None,
        message=message,
    )
