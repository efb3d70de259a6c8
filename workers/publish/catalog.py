"""Making a toolset known: its topics, its tools in the ledger, and the catalog for producers."""

import asyncio
import json
import logging

from ...contracts.keys import may_run_together, spelled
from ...contracts.messages import HIGHEST_V, CatalogEntry, ToolSpec
from ...contracts.stored import StoredSpec
from ...infra.errors import ToolrailError, Unreachable
from ...infra.kafka.connection import Connection
from ...infra.kafka.names import Names
from ...infra.kafka.sending import Record
from ...infra.kafka.topics import ensure_topics, toolset_topics
from ...infra.ledger import Ledger, Row
from ...infra.settings import WorkerSettings
from ...tools import Toolset
from ...tools.tool import Tool
from ..policies import policy_of

log = logging.getLogger("toolrail")

HELD_SECONDS = 0.1  # between looks at a toolset that is locked


class Catalog:
    def __init__(
        self, toolset: Toolset, settings: WorkerSettings, ledger: Ledger, kafka: Connection
    ) -> None:
        self._toolset = toolset
        self._settings = settings
        self._ledger = ledger
        self._kafka = kafka
        self._names = Names(settings.namespace)
        self._partitions = toolset.partitions

    async def ensure_topics(self) -> int:
        """Create what is missing, and give the partition count of the calls topic."""
        name, settings = self._toolset.name, self._settings
        topics = toolset_topics(self._names, name, self._partitions, settings.retention_seconds)
        counts = await ensure_topics(self._kafka, topics, create=settings.create)
        return counts[self._names.calls(name)]

    async def register(self) -> None:
        """Refuse tools that would change the meaning of calls that were already sent."""
        sql, name = self._ledger.sql, self._toolset.name
        topic_partitions = await self.ensure_topics()
        async with self._ledger.transaction() as db:
            await db.execute(sql.lock_name, f"{self._names.namespace}.tools")
            await db.execute(sql.add_toolset, name, topic_partitions)
            self._partitions = await db.fetchval(sql.partition_count, name)
            known = await db.fetch(sql.tools_named, list(self._toolset.tools))
            if refused := changes(self._toolset, known):
                raise ToolrailError(
                    f"{' '.join(text for _, text in refused)} Calls that are under way depend on "
                    "that. Let the old workers finish them and stop, then run "
                    "`toolrail redefine MODULE:TOOLSET`."
                )
            rows = map(self._row, self._toolset.versions.values())
            await db.execute(sql.save_tools, name, *zip(*rows, strict=True))
        if self._partitions < self._toolset.partitions:
            log.info(
                "%s has %d partitions, not %d. `toolrail repartition` adds more.",
                *(name, self._partitions, self._toolset.partitions),
            )

    async def publish(self) -> None:
        """Offer this worker's tools, and withdraw those that no live worker has."""
        sql, name = self._ledger.sql, self._toolset.name
        await self._read_routing()
        async with self._ledger.transaction() as db:
            await db.execute(sql.set_keep, name, self._settings.keep_seconds)
            known, keys = await db.fetch(sql.tools_of, name), await db.fetchval(sql.sealing_keys)
            offered = {
                tool for row in await db.fetch(sql.live_workers, name) for tool in row["tools"]
            }
        values: dict[str, bytes | None] = dict.fromkeys(
            {f"{row['name']}@{row['version']}" for row in known} - offered
        )
        secret = {row["name"] for row in known if json.loads(row["spec"]).get("sensitive")}
        for spec in (tool.spec for tool in self._toolset.versions.values()):
            entry = self._entry(spec)
            entry.sealing_key = keys[0] if keys and spec.name in secret else None
            values[f"{spec.name}@{spec.version}"] = entry.model_dump_json().encode()
        records = [Record(self._names.catalog, 0, k.encode(), value) for k, value in values.items()]
        for error in await self._kafka.send(records):
            if error:
                raise Unreachable(f"Can't publish to {self._names.catalog}: {error!r}") from error

    async def _read_routing(self) -> None:
        """Another worker's catching up after a restore may hold it for longer than any time-out."""
        while rows := await self._ledger.fetch(
            self._ledger.sql.routing_unless_held, self._toolset.name
        ):
            if rows[0][0]:
                self._partitions = rows[0][0]
                return
            await asyncio.sleep(HELD_SECONDS)

    def _row(self, tool: Tool) -> tuple[object, ...]:
        spec = tool.spec
        entry = self._entry(spec).model_dump_json().encode()
        policy, masked = json.dumps(policy_of(tool)), json.dumps(spec.sensitive)
        return spec.name, spec.version, spec.effect, entry, policy, masked

    def _entry(self, spec: ToolSpec) -> CatalogEntry:
        return CatalogEntry(
            **vars(spec),
            topic=self._names.calls(spec.toolset),
            partitions=self._partitions,
            highest_v=HIGHEST_V,
            id_memory_seconds=self._settings.id_memory_seconds,
        )


def changes(toolset: Toolset, known: list[Row]) -> list[tuple[Row, str]]:
    """How tools differ from the ledger's, in what a deploy alone may not change."""
    versions = {*toolset.versions, *((row["name"], row["version"]) for row in known)}
    return [(row, text) for row in known if (text := _change(toolset, row, versions))]


def _change(toolset: Toolset, known: Row, versions: set[tuple[str, int]]) -> str | None:
    old = StoredSpec.model_validate_json(known["spec"])
    for tool in (each for each in toolset.versions.values() if each.spec.name == old.name):
        new = tool.spec
        if new.toolset != old.toolset:
            return f"The toolset of {old.name} is {old.toolset!r}, not {new.toolset!r}."
        if new.version == old.version:
            keys_fit = new.keys == old.keys
        else:  # a key is changed through a version that has both, once the first is retired
            low, high = sorted((old.version, new.version))
            is_bridged = any(name == old.name and low < each < high for name, each in versions)
            keys_fit = may_run_together(old.keys, new.keys) or (is_bridged and known["is_retired"])
        if not keys_fit:
            return f"The key of {old.name} is {spelled(old.keys)}, not {spelled(new.keys)}."
        if new.version == old.version and new.effect != old.effect:
            return f"The effect of {old.name} is {old.effect!r}, not {new.effect!r}."
        is_moved = old.effect == "transactional" and tool.commits_apart != known["reconciles"]
        if is_moved and new.version == old.version:
            was = "the toolset's own" if known["reconciles"] else "the ledger's"
            return f"The database of {old.name} is {was}."
    return None
