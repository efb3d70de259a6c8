"""`toolrail stats`."""

from typing import TYPE_CHECKING

from ...wording import never_uses_db
from ..options import Since, Tenant, Tool
from ..terminal import JsonFlag, print_json, print_table, say, tell
from ..using import with_admin

if TYPE_CHECKING:
    from ...admin.stats import Count, ToolStats


def stats(
    tool: Tool = None, tenant: Tenant = None, since: Since = None, json: JsonFlag = False
) -> None:
    """Show how each tool was used in the last day. With --tool, its arguments and sequences too."""
    found = with_admin(lambda admin: admin.stats(tool=tool, tenant=tenant, since=since))
    if json:
        print_json(found)
    elif not found:
        tell("No call has ended in that time.")
    else:
        headings = "tool", "calls", "ok", "p50", "p95", "stepped in", "most common errors"
        print_table(headings, map(_line, found))
        for each in (each for each in found if each.never_uses_db):
            say(f"\n{never_uses_db(each.tool)}")
        if tool:
            _print_details(found[0])


def _line(each: "ToolStats") -> tuple[object, ...]:
    share = f"{each.ok * 1000 // each.calls / 10:g}%"  # rounded down, so that 100% means all
    times = f"{each.p50_seconds:.3f} s", f"{each.p95_seconds:.3f} s"
    return each.tool, each.calls, share, *times, each.stepped_in, _counted(each.errors)


def _print_details(tool: "ToolStats") -> None:
    if tool.arguments:
        say("")
        print_table(
            ("argument", "given", "distinct", "least", "most", "most common"),
            (
                (
                    *(each.name, each.given, each.distinct),
                    *(None if end is None else f"{end:.15g}" for end in (each.least, each.most)),
                    _counted(each.common),
                )
                for each in tool.arguments
            ),
        )
    if tool.sequences:
        say("")
        print_table(("sequence", "times"), ((" > ".join(s.tools), s.count) for s in tool.sequences))
    if tool.decisions:
        say(f"\nDecisions: {_counted(tool.decisions)}")


def _counted(counts: "list[Count]") -> str:
    return ", ".join(f"{each.value} ({each.count:,})" for each in counts)
