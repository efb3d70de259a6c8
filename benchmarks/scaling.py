"""Whether more workers do more, when slow tools hold each to its slots."""

from toolrail.infra.settings import WorkerSettings

from .callers.toolrail import sender
from .load import Call
from .rig import Rig, warm_up

FLEETS, TOOL_MS = (1, 2, 4), 1_000
SLOTS = WorkerSettings.model_fields["slots"].default
# The backlog outlasts the window, even for a worker that gets less than its share of the keys.
RAMP_SECONDS, WINDOW_SECONDS, BACKLOG_SECONDS = 3, 5, 10


def rate_within(outputs, start, seconds):
    """Calls a second in a window. One that crosses an edge counts by the part that is inside."""
    end = start + seconds * 1e9
    inside = (
        max(0, min(ended, end) - max(began, start)) / (ended - began) for _, began, ended in outputs
    )
    return sum(inside) / seconds


async def scaling(stack):
    await warm_up(stack)
    rates = {}
    for count in FLEETS:
        backlog = count * SLOTS * BACKLOG_SECONDS * 1000 // TOOL_MS
        calls = [Call(n, key=n, write=True, ms=TOOL_MS) for n in range(backlog)]
        async with Rig(stack) as rig:
            await rig.fleet(count)
            async with rig.client() as client:
                outputs = await sender(client)(calls)
        assert [n for n, *_ in outputs] == list(range(backlog))
        start = min(began for _, began, _ in outputs) + RAMP_SECONDS * 1e9
        rates[count] = rate_within(outputs, start, WINDOW_SECONDS)
        share = rates[count] / rates[1] / count
        busy = rates[count] * TOOL_MS / 1000 / SLOTS / count
        print(f"a fleet of {count}: {rates[count]:,.0f}/s, {share:.0%} of linear, {busy:.0%} busy")
