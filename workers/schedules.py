"""Firing schedules. A firing is an ordinary call, whose id is its schedule's name and its instant.

It is sent before its schedule moves on, so a crash or a restore in between makes only a resend.
"""

from datetime import datetime, timedelta

from pydantic_core import to_jsonable_python

from ..contracts.jsontext import dumps, loads
from ..contracts.keys import partition_for
from ..contracts.names import firing_id
from ..contracts.sensitive.redaction import Redactor
from ..infra.errors import ToolrailError
from ..infra.kafka.connection import Connection
from ..infra.kafka.names import Names
from ..infra.kafka.sending import Record
from ..infra.ledger import Ledger, Row, encoded
from ..tools import Toolset
from ..tools.schedules import Cron, Schedule

# An instant that is later than this has been missed. Only the last of those is fired.
MISSED_AFTER = timedelta(seconds=2)


class Schedules:
    def __init__(self, toolset: Toolset) -> None:
        """Raises if a schedule's call could never run."""
        self._toolset = toolset.name
        self._declared = [(each, *_bound(toolset, each)) for each in toolset.schedules.values()]

    async def declare(self, ledger: Ledger) -> None:
        """Make these the toolset's schedules, which any of its workers then fires."""
        [(now,)] = await ledger.fetch(ledger.sql.now)
        rows = [
            (each.name, each.call.tool, *vars(each.cron).values(), call, key, each.cron.after(now))
            for each, call, key in self._declared
        ]
        columns = zip(*rows, strict=True) if rows else [[]] * 7
        await ledger.fetch(ledger.sql.declare_schedules, self._toolset, *columns)


async def fire_due(ledger: Ledger, kafka: Connection, toolset: str, ahead: float = 0) -> None:
    """`ahead` are the seconds by which a test has moved the clock."""
    topic = Names(ledger.namespace).calls(toolset)
    async with ledger.transaction() as db:
        due = await db.fetch(ledger.sql.lock_due_schedules, toolset, ahead)
        firings = [(row, *_instants(row)) for row in due]
        errors = await kafka.send([_record(topic, row, instant) for row, instant, _ in firings])
        if error := next(filter(None, errors), None):
            raise ToolrailError(f"Can't send a scheduled call to {topic}: {error!r}")
        for row, *times in firings:
            await db.execute(ledger.sql.advance_schedule, toolset, row["name"], *times)


def _instants(schedule: Row) -> tuple[datetime, datetime | None]:
    """The one to fire, and the next."""
    cron, instant, now = (
        Cron(schedule["cron"], schedule["zone"]),
        schedule["next_at"],
        schedule["now"],
    )
    if now - instant > MISSED_AFTER:
        return max(instant, cron.last_by(now) or instant), cron.after(now)
    return instant, cron.after(instant)


def _record(topic: str, schedule: Row, instant: datetime) -> Record:
    id = firing_id(schedule["name"], instant)
    key, value = schedule["key"] or id.encode(), loads(schedule["call"].decode()) | {"id": id}
    partition = partition_for(key.decode(), schedule["partitions"])
    return Record(topic, partition, key, dumps(value).encode())


def _bound(toolset: Toolset, schedule: Schedule) -> tuple[bytes, bytes | None]:
    """Its call as JSON, and that call's first key."""
    call, about = schedule.call, f"The schedule {schedule.name} of {toolset.name}"
    if call.tool not in toolset.tools:
        raise ToolrailError(f"{about} names {call.tool!r}, which is no tool of that toolset.")
    if toolset.require_principal and not (call.principal and call.principal.id):
        raise ToolrailError(f"{about} needs a principal with an id, as all of its calls do.")
    names = toolset.tools[call.tool].spec.sensitive
    if Redactor(names, call.arguments).arguments(call.arguments) != Redactor(()).arguments(
        call.arguments
    ):
        raise ToolrailError(
            f"{about} has a sensitive argument, which would be stored in clear. "
            "Let the tool get it from ctx.deps."
        )
    try:
        fields = {name: value for name, value in vars(call).items() if value}
        text = dumps(fields | {"v": call.least_v}, default=to_jsonable_python)
        _, keys = toolset.tools[call.tool].bind(loads(text).get("arguments"), call.principal)
    except ValueError as error:
        raise ToolrailError(f"{about} could never run. {error}") from None
    return text.encode(), encoded(next(iter(keys), None))
