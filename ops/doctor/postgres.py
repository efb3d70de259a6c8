"""The checks of PostgreSQL."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace

from ...infra.errors import ToolrailError
from ...infra.ledger import Database, Db, Ledger, OwnDatabase, Row
from ...infra.ledger.keyring import Keyring
from ...infra.ledger.migrate import migrations, version
from ...infra.settings import Settings
from .finding import Finding

TIMEOUT_SECONDS = 10
UNSENT_SECONDS = 60
_OWN_TABLES = ["applied", "enqueued", "relay_lease"]
_STUCK = {
    "new": ("are not being sent", "Start `toolrail relay`."),
    "waiting": ("wait for their tools", "Deploy those tools."),
    "set_aside": ("are set aside", "The column `problem` of the table `enqueued` says why."),
}
_CREATED = re.compile(r"CREATE (?:TABLE|VIEW|SEQUENCE) \{schema\}\.(\w+)")


async def check_postgres(settings: Settings) -> tuple[list[Finding], set[str]]:
    """Also gives the toolsets that the ledger knows."""
    findings: list[Finding] = []
    try:
        url, namespace = settings.postgres_url, settings.namespace
        ledger = Ledger(url, namespace, label="toolrail:doctor", timeout_seconds=TIMEOUT_SECONDS)
        with ledger.explained():
            async with ledger:
                async with ledger.transaction() as db:
                    (facts,) = await db.fetch(ledger.sql.server_facts)
                    findings += [_connection(ledger, facts), *_durability(facts)]
                    findings.append(schema := await _schema(ledger, db))
                if schema.status == "failed":
                    return findings, set()
                rows = await ledger.fetch(ledger.sql.toolsets)
                findings += [each async for each in _sealing(ledger, settings)]
    except ToolrailError as error:
        return [*findings, Finding("failed", "postgres", str(error))], set()
    return findings, {row[0] for row in rows}


async def check_own_database(url: str, settings: Settings) -> list[Finding]:
    findings: list[Finding] = []
    own = OwnDatabase(
        url, settings.namespace, label="toolrail:doctor", timeout_seconds=TIMEOUT_SECONDS
    )
    try:
        with own.explained():
            async with own, own.transaction() as db:
                (facts,) = await db.fetch(own.sql.server_facts)
                findings += [_connection(own, facts), *_durability(facts)]
                findings += [each async for each in _own_tables(own, db)]
    except ToolrailError as error:
        findings.append(Finding("failed", "postgres", str(error)))
    return [replace(each, check="database") for each in findings]


async def _sealing(ledger: Ledger, settings: Settings) -> AsyncIterator[Finding]:
    """Nothing is said unless a tool has sensitive fields, or the key is missing."""
    keys = Keyring(ledger, settings.sealing_keys)
    await keys.load()
    specs = await ledger.fetch(ledger.sql.all_specs)
    has_secrets = any(json.loads(spec).get("sensitive") for (spec,) in specs)
    if keys.public_keys and not keys.is_open:
        fix = (
            "Set TOOLRAIL_SEALING_KEY from your backup. If it is lost for good, run `toolrail "
            "sealing rotate --lost` with a new one: open sealed calls then become dead letters."
        )
        yield Finding("failed", "sealing", f"the private key of {keys.public} is missing", fix)
    elif has_secrets and keys.is_in_ledger:
        message = "the private key is in the ledger, so a dump of it opens what is sealed"
        fix = "Set TOOLRAIL_SEALING_KEY to what `toolrail sealing new-key` prints."
        yield Finding("warning", "sealing", message, fix)
    elif has_secrets and keys.is_open:
        yield Finding("ok", "sealing", "the private key is kept outside the ledger")


async def _own_tables(own: OwnDatabase, db: Db) -> AsyncIterator[Finding]:
    if not (found := await own.version(db)):
        fix = "Run `toolrail migrate --database URL`."
        yield Finding("failed", "schema", f"{own.schema} lacks toolrail's tables", fix)
    elif ungranted := await _ungranted(own, db, _OWN_TABLES):
        yield ungranted
    else:
        yield Finding("ok", "schema", f"{own.schema} is at version {found}")
        await db.execute(own.sql.allow_scans)
        for state, count, oldest_seconds in await db.fetch(own.sql.count_enqueued):
            if state in _STUCK and (state != "new" or oldest_seconds > UNSENT_SECONDS):
                what, fix = _STUCK[state]
                yield Finding("warning", "schema", f"{count:,} enqueued calls {what}", fix)


async def _ungranted(database: Database, db: Db, tables: list[str]) -> Finding | None:
    if rows := await db.fetch(database.sql.ungranted, database.schema, tables):
        message = f"this role lacks rights on {', '.join(row[0] for row in rows)}"
        return Finding("failed", "schema", message, "Give it the grants of docs/guides/deploy.md.")
    return None


def _connection(ledger: Database, facts: Row) -> Finding:
    if facts["read_only"]:
        fix = f"Point {ledger.source} at the primary."
        return Finding("failed", "postgres", "the database is read-only", fix)
    if facts["application_name"] != ledger.label:
        message = "application_name is changed on its way, so a frozen worker keeps its locks"
        fix = "In PgBouncer, set application_name_add_host = 0."
        return Finding("warning", "postgres", message, fix)
    way = ", through a pooler" if ledger.pooled else ""
    return Finding("ok", "postgres", f"version {facts['version'].split()[0]}{way}")


def _durability(facts: Row) -> Iterator[Finding]:
    off = [n for n in ("fsync", "full_page_writes") if facts[n] == "off"]
    for name in off:
        message = f"{name} is off, so a crash can lose commits, and a write can run twice"
        yield Finding("failed", "durability", message, f"Set {name} = on for the server.")
    if not off:
        yield Finding("ok", "durability", "commits are flushed to disk")
    if not facts["synchronous_standby_names"]:
        yield Finding(
            "warning",
            "failover",
            "no standby confirms commits, so a failover can lose some",
            "Set synchronous_standby_names, unless the storage is replicated synchronously.",
        )
    else:
        yield Finding("ok", "failover", "commits wait for a standby")


async def _schema(ledger: Ledger, db: Db) -> Finding:
    scripts = migrations()
    found, wanted = await version(ledger, db), max(scripts)
    if found < wanted:
        message = f"{ledger.schema} is at version {found}, and this release needs {wanted}"
        return Finding("failed", "schema", message, "Run `toolrail migrate`.")
    if ungranted := await _ungranted(ledger, db, _CREATED.findall("".join(scripts.values()))):
        return ungranted
    if found > wanted:
        message = f"{ledger.schema} is at version {found}, and this release knows {wanted}"
        return Finding("warning", "schema", message, "Finish the upgrade of toolrail.")
    return Finding("ok", "schema", f"{ledger.schema} is at version {found}")
