"""Changes that would move a key to another lane, and so need a toolset with no call under way."""

import json

from ...infra.errors import ToolrailError, Unreachable
from ...infra.kafka.connection import Connection
from ...infra.kafka.names import Names
from ...infra.kafka.offsets import unread
from ...infra.kafka.sending import Record
from ...infra.kafka.topics import add_partitions
from ...infra.ledger import Db, Ledger
from ...infra.settings import WorkerSettings
from ...tools import Toolset
from ...workers.for_ops import Catalog, changes
from .session import NotFound

MAX_PARTITIONS = 10_000  # far more than one ledger can feed; a larger number is a slip


async def repartition(ledger: Ledger, kafka: Connection, toolset: str, partitions: int) -> None:
    sql, names = ledger.sql, Names(ledger.namespace)
    async with ledger.transaction() as db:
        current = await db.fetchval(sql.hold_toolset, toolset)
        if current is None:
            raise NotFound(f"There is no toolset named {toolset!r}.")
        if not current <= partitions <= MAX_PARTITIONS:
            raise ToolrailError(
                f"{toolset} has {current} partitions. The count can only be raised, "
                f"up to {MAX_PARTITIONS:,}."
            )
        if partitions > current:
            await _require_drained(ledger, db, kafka, toolset)
            await add_partitions(kafka, names.calls(toolset), partitions)
            await db.execute(sql.set_routing, toolset, partitions)
        tools = await db.fetch(sql.tools_of, toolset)
        live = {tool for row in await db.fetch(sql.live_workers, toolset) for tool in row["tools"]}
    records = []
    for row in tools:
        # Not through a model, which would drop what a later release has added.
        entry, key = json.loads(row["spec"]) | {"partitions": partitions}, f"{row[0]}@{row[1]}"
        if key in live or not live:
            records.append(Record(names.catalog, 0, key.encode(), json.dumps(entry).encode()))
    if any(await kafka.send(records)):
        raise Unreachable("The count was raised, but not published. Run the command again.")


async def redefine(
    ledger: Ledger, kafka: Connection, settings: WorkerSettings, toolset: Toolset
) -> list[str]:
    sql = ledger.sql
    async with ledger.transaction() as db:
        await db.execute(sql.lock_name, f"{ledger.namespace}.tools")
        known = await db.fetch(sql.tools_named, list(toolset.tools))
        changed = [row for row, _ in changes(toolset, known)]
        for name in sorted({row["toolset"] for row in changed}):
            await db.execute(sql.hold_toolset, name)
            await _require_drained(ledger, db, kafka, name)
            if workers := await db.fetch(sql.live_workers, name):
                raise ToolrailError(f"{name} still has {len(workers)} workers. Stop them first.")
        await db.execute(sql.forget_tools, [row["name"] for row in changed])
    if changed:
        catalog = Catalog(toolset, settings, ledger, kafka)
        await catalog.register()
        await catalog.publish()
    return sorted({row["name"] for row in changed})


async def _require_drained(ledger: Ledger, db: Db, kafka: Connection, toolset: str) -> None:
    await db.execute(ledger.sql.hold_partitions, toolset)
    blocks = [
        f"{count:,} {state} ({tool})"
        for tool, state, count in await db.fetch(ledger.sql.unfinished, toolset)
    ]
    topic = Names(ledger.namespace).calls(toolset)
    count, _ = await unread(kafka, topic, lambda: db.fetch(ledger.sql.admitted_offsets, toolset))
    if count:
        blocks.append(f"{count:,} in Kafka that no worker has read")
    if blocks:
        raise ToolrailError(
            f"{toolset} has not drained. Its unfinished calls: {', '.join(blocks)}. "
            "Stop its producers, and let its workers finish."
        )
