"""`toolrail provision`, `migrate` and `doctor`."""

import asyncio
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ....infra.settings import Settings, WorkerSettings
from ..options import Database
from ..target import load_toolset
from ..terminal import JsonFlag, print_json, print_table, say, tell

if TYPE_CHECKING:
    from ....tools import Toolset
    from ...doctor.finding import Finding

TIMEOUT_SECONDS = 60  # for a look at the version; a migration itself may take any time


def provision(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODULE:TOOLSET]...", help="With none, only the shared topics."),
    ] = None,
    replication: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=32_767,
            help="Copies of each record.",
            show_default="3, or one on each broker",
        ),
    ] = None,
    feeds: Annotated[
        bool, typer.Option("--feeds", help="Also those of FastStream applications.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Create the topics that are missing, so that workers need no right to. Changes no topic."""
    toolsets = [load_toolset(each) for each in targets or ()]
    topics = asyncio.run(_provision(toolsets, replication, feeds))
    if json:
        print_json(topics)
    else:
        print_table(
            ("topic", "partitions", "state"),
            (
                (t["topic"], t["partitions"], "created" if t["created"] else "existed")
                for t in topics
            ),
        )


async def _provision(
    toolsets: list["Toolset"], replication: int | None, feeds: bool
) -> list[dict[str, Any]]:
    from ....infra.kafka.connection import Connection
    from ....infra.kafka.names import Names
    from ....infra.kafka.topics import (
        ensure_topics,
        follower_topics,
        partition_counts,
        replicate,
        shared_topics,
        toolset_topics,
    )

    settings = WorkerSettings.load()
    names = Names(settings.namespace)
    wanted = {topic.name: topic for topic in shared_topics(names)}
    for toolset in toolsets:
        own = toolset_topics(names, toolset.name, toolset.partitions, settings.retention_seconds)
        wanted |= {topic.name: topic for topic in own}
    if feeds:
        wanted |= {t.name: t for t in follower_topics(names, (each.name for each in toolsets))}
    if replication:
        replicate(wanted.values(), replication)
    async with Connection(settings) as kafka:
        with kafka.explained():
            before = await partition_counts(kafka, wanted)
            counts = await ensure_topics(kafka, list(wanted.values()), create=True)
    return [
        {"topic": name, "partitions": count, "created": name not in before}
        for name, count in sorted(counts.items())
    ]


def migrate(database: Database = None, json: JsonFlag = False) -> None:
    """Create the ledger's tables or bring them up to date, so that workers need no right to.

    Stop the workers of an earlier release first. It is safe to interrupt, and to run again. With
    --database, it does the same for the tables that toolrail keeps in your own.
    """
    before, after = asyncio.run(_migrate())
    found: dict[str, Any] = {"previous_version": before, "version": after}
    if not json:
        say(_migrated("the ledger", before, after))
    if database:
        before, after = asyncio.run(_migrate_own(database))
        found["database"] = {"previous_version": before, "version": after}
        if not json:
            say(_migrated("your database", before, after))
    if json:
        print_json(found)


def _migrated(what: str, before: int, after: int) -> str:
    if before == after:
        return f"{what.capitalize()} is at version {after} already."
    return f"Migrated {what} from version {before} to {after}."


async def _migrate_own(url: str) -> tuple[int, int]:
    from ....infra.ledger.own import VERSION, OwnDatabase

    namespace = Settings.load().namespace
    own = OwnDatabase(url, namespace, label="toolrail:admin", timeout_seconds=TIMEOUT_SECONDS)
    async with own:
        before = await own.migrate(create=True)
    return before, max(before, VERSION)


async def _migrate() -> tuple[int, int]:
    from ....infra.ledger import Ledger
    from ....infra.ledger.migrate import migrate, migrations, version

    settings = Settings.load()
    url, namespace = settings.postgres_url, settings.namespace
    ledger = Ledger(url, namespace, label="toolrail:admin", timeout_seconds=TIMEOUT_SECONDS)
    async with ledger:
        with ledger.explained():
            async with ledger.transaction() as db:
                before = await version(ledger, db)
        await migrate(ledger, create=True, report=tell)
    return before, max(before, *migrations())


def doctor(
    database: Database = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    json: JsonFlag = False,
) -> None:
    """Check Kafka and PostgreSQL, and say how to fix what is wrong. Exits with 1 on a failure."""
    findings = asyncio.run(_examine(database))
    if json:
        print_json(findings)
    else:
        for each in findings:
            say(f"{each.status:8} {each.check:12} {each.message}")
            if each.fix:
                say(f"{'':21} {each.fix}")
    bad = ("failed", "warning") if strict else ("failed",)
    raise typer.Exit(any(each.status in bad for each in findings))


async def _examine(database: str | None) -> list["Finding"]:
    from ...doctor.kafka import check_kafka
    from ...doctor.postgres import check_own_database, check_postgres

    settings = WorkerSettings.load()
    findings, toolsets = await check_postgres(settings)
    findings += await check_own_database(database, settings) if database else []
    return findings + [finding async for finding in check_kafka(settings, toolsets)]
