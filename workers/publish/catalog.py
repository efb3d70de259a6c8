"""Making a toolset known: its topics, its tools in the ledger, and the catalog for producers."""

import json
import logging

from ...contracts.keys import key_shape
from ...contracts.messages import CatalogEntry, ToolSpec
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
            self._partitions = await db.fetchval(sql.routing, name)
            known = await db.fetch(sql.tools_named, list(self._toolset.tools))
            if changes := [c for row in known if (c := change(self._toolset, row))]:
                raise ToolrailError(
                    f"{' '.join(changes)} Calls that are under way depend on that. Let the old "
                    "workers finish them and stop, then run `toolrail redefine MODULE:TOOLSET`."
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
        async with self._ledger.transaction() as db:
            self._partitions = await db.fetchval(sql.routing, name)
            known = await db.fetch(sql.tools_of, name)
            offered = {
                tool for row in await db.fetch(sql.live_workers, name) for tool in row["tools"]
            }
        values: dict[str, bytes | None] = dict.fromkeys(
            {f"{row['name']}@{row['version']}" for row in known} - offered
        )
        for spec in (tool.spec for tool in self._toolset.versions.values()):
            values[f"{spec.name}@{spec.version}"] = self._entry(spec).model_dump_json().encode()
        records = [Record(self._names.catalog, 0, k.encode(), value) for k, value in values.items()]
        for error in await self._kafka.send(records):
            if error:
                raise Unreachable(f"Can't publish to {self._names.catalog}: {error!r}") from error

    def _row(self, tool: Tool) -> tuple[object, ...]:
        spec = tool.spec
        entry = self._entry(spec).model_dump_json().encode()
        return spec.name, spec.version, spec.key, spec.effect, entry, json.dumps(policy_of(tool))

    def _entry(self, spec: ToolSpec) -> CatalogEntry:
        return CatalogEntry(
            **dict(spec),
            topic=self._names.calls(spec.toolset),
            partitions=self._partitions,
            id_memory_seconds=self._settings.id_memory_seconds,
        )


def change(toolset: Toolset, known: Row) -> str | None:
    """How a tool differs from the ledger's, in what a deploy alone may not change."""
    same_version = toolset.versions.get((known["name"], known["version"]))
    spec = (same_version or toolset.tools[known["name"]]).spec
    differs = {
        "toolset": spec.toolset != known["toolset"],
        "key": spec.key != known["key"]
        if same_version
        else key_shape(spec.key) != key_shape(known["key"]),
        "effect": same_version and spec.effect != known["effect"],
    }
    for field in differs:
        if differs[field]:
            return f"The {field} of {spec.name} is {known[field]!r}, not {getattr(spec, field)!r}."
    return None
