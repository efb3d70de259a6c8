"""Checking the definitions of tools, as a model is shown them."""

from collections.abc import Iterable

from ...contracts.messages import ToolSpec
from .descriptions import overlapping, vague
from .findings import Finding
from .parameters import unclear
from .rejections import malformed, rejected, too_many


def check_tools(specs: Iterable[ToolSpec]) -> list[Finding]:
    """Only the newest version of a tool is checked, since that is what an agent is offered."""
    newest = {spec.name: spec for spec in sorted(specs, key=lambda s: (s.name, s.version))}
    tools = list(newest.values())
    found = [*too_many(tools), *overlapping(tools)]
    for tool in tools:
        found += vague(tool)
        if finding := malformed(tool):
            found.append(finding)
        else:
            found += [*rejected(tool), *unclear(tool)]
    return sorted(found, key=lambda finding: finding.tool or "")
