"""What the tools leave behind: their notes in files, and their rows in the database."""

import json

from tests.chaos.checker import Attempt

# Ends a restore's transaction, which has waited for every tool that was adding a row.
NOTE_UNDONE = """
UPDATE {schema}_witness.additions SET undone_by = {restore} WHERE undone_by IS NULL
    AND (id, token) NOT IN (SELECT id, token FROM {schema}.additions);
"""


async def create_tables(fleet):
    await fleet.sql("CREATE TABLE {schema}.additions (key text, id text, token bigint)")
    await fleet.sql("CREATE INDEX ON {schema}.additions (key)")
    await fleet.sql("CREATE SCHEMA {schema}_witness")
    await fleet.sql("CREATE TABLE {schema}_witness.additions (id text, token int8, undone_by int)")


async def read_additions(fleet):
    return [tuple(row) for row in await fleet.sql("SELECT * FROM {schema}_witness.additions")]


def read_attempts(folder):
    attempts = {}
    for path in folder.glob("history-*.jsonl"):
        *lines, _unfinished = path.read_text().split("\n")
        for line in lines:
            kind, id, number, token, idempotency_key, pid, at = json.loads(line)
            if kind == "start":
                attempts[id, token, pid] = Attempt(id, number, token, pid, idempotency_key, at)
            elif kind == "effect":
                attempts[id, token, pid].effects += 1
            else:
                attempts[id, token, pid].end = at
    return list(attempts.values())
