"""`enqueue` and its helpers."""

import asyncio
import json
import sys
from decimal import Decimal

import asyncpg
import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from toolrail.contracts.records import read_call
from toolrail.producers import NotSent
from toolrail.producers import asyncpg as with_asyncpg
from toolrail.producers import sqlalchemy as with_sqlalchemy

CALL = {"id": "c", "tool": "pay"}
AWKWARD = {"text": "it's 100% :ok\0 é $1", "cents": Decimal("0.10")}
DJANGO = """
import sys, django
from urllib.parse import urlsplit
from django.conf import settings
from django.db import transaction
from toolrail.producers.django import enqueue

url = urlsplit(sys.argv[1])
where = dict(NAME=url.path[1:], USER=url.username, PASSWORD=url.password, HOST=url.hostname)
settings.configure(DATABASES={"default": dict(where, ENGINE="django.db.backends.postgresql", PORT=url.port)})
for id in "kept", "undone":
    with transaction.atomic():
        assert enqueue("pay", {"text": "100%s"}, id=id) == id
        transaction.set_rollback(id == "undone")
"""  # noqa: E501


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


MALFORMED = [
    (None, "it is NULL"),
    ("", "invalid input syntax for type json"),
    ('{"id": "c", "tool": "pay"', "invalid input syntax for type json"),
    ("[]", "not a JSON object"),
    ('{"id": "c", "id": "d", "tool": "pay"}', "id is given more than once"),
    ({"tool": "pay"}, "id is required"),
    ({"id": "c", "tool": None}, "tool is required"),
    (CALL | {"id": 7}, "id must be a string"),
    (CALL | {"id": "x" * 257}, "of 1 to 256"),
    (CALL | {"args": {}}, "args is no field"),
    (CALL | {"step_of": {}}, "step_of is no field"),
    (CALL | {"arguments": [1]}, "arguments must be an object"),
    (CALL | {"arguments": {"a": "x" * 600_000}}, "the limit is 512000"),
    (CALL | {"arguments": nested(65)}, "nests more than 64"),
    (CALL | {"principal": "ann"}, "principal must be an object"),
    (CALL | {"principal": {"role": "x"}}, "principal.role is no field"),
    (CALL | {"principal": {"roles": [1]}}, "array of strings"),
    (CALL | {"deadline": "2030-01-31T09:30:00"}, "with an offset"),
    (CALL | {"deadline": "2030-02-31T09:30:00Z"}, "out of range"),
    (CALL | {"deadline": "2030-01-31T24:00:00Z"}, "must be a time"),
    (CALL | {"principal.id": "u"}, "is no field"),
    (CALL | {"after": [None]}, "ids of other calls"),
    (CALL | {"after": ["c"]}, "ids of other calls"),
    (CALL | {"after": "b"}, "must be an array"),
    ('{"id": "c", "tool": "pay", "arguments": {"a": 1, "a": 2}}', "a is given more than once"),
    (CALL | {"delay": 5}, "not_before"),
    (CALL | {"priority": "urgent"}, "low, normal or high"),
    (CALL | {"tool_version": 0}, "whole number"),
]


async def stored(own):
    rows = await own.sql("SELECT call FROM {schema}.enqueued ORDER BY number")
    return [read_call(record) for (record,) in rows]


async def test_a_malformed_call_fails_its_transaction_with_the_cause(own):
    await own.migrate()
    for call, cause in MALFORMED:
        text = json.dumps(call) if isinstance(call, dict) else call
        with pytest.raises(asyncpg.DataError, match=cause):
            await own.sql("SELECT {schema}.enqueue($1)", text)
    assert not await stored(own)


async def test_a_call_as_users_write_it_is_taken(own):
    await own.migrate()
    whole = CALL | {
        "arguments": nested(64),
        "run_id": None,
        "priority": "High",
        "after": ["b", {"id": "c", "tenant": "t"}],
    }
    whole |= {"deadline": "2030-01-31 09:30:00.5+01:00", "principal": {"id": "u", "roles": []}}
    for text in "\ufeff" + json.dumps(CALL, indent=1).replace("\n", "\r\n"), json.dumps(whole):
        assert (await own.sql("SELECT {schema}.enqueue($1)", text))[0][0] == "c"
    assert [call.priority for call in await stored(own)] == [None, "high"]


async def test_each_helper_enqueues_in_its_transaction(fleet, own, monkeypatch):
    await own.migrate()
    monkeypatch.setenv("TOOLRAIL_NAMESPACE", fleet.namespace)
    ids = [await with_asyncpg.enqueue(own.pool, "pay", AWKWARD, delay=60)]
    with pytest.raises(NotSent, match="not JSON"):
        await with_asyncpg.enqueue(own.pool, "pay", {"a": object()})

    engine = create_engine(own.url.replace("postgresql:", "postgresql+psycopg:"))
    with Session(engine) as session:
        with_sqlalchemy.enqueue(session, "pay", AWKWARD)
        session.rollback()
        ids.append(with_sqlalchemy.enqueue(session, "pay", AWKWARD))
        session.commit()
    engine.dispose()

    engine = create_async_engine(own.url.replace("postgresql:", "postgresql+asyncpg:"))
    async with AsyncSession(engine) as session, session.begin():
        ids.append(await with_sqlalchemy.enqueue_async(session, "pay", AWKWARD))
        with pytest.raises(TypeError, match="enqueue_async"):
            with_sqlalchemy.enqueue(session, "pay")
    await engine.dispose()

    django = await asyncio.create_subprocess_exec(sys.executable, "-P", "-c", DJANGO, own.url)
    assert await django.wait() == 0
    *calls, last = await stored(own)
    assert [(c.id, c.arguments) for c in calls] == [(i, AWKWARD | {"cents": "0.10"}) for i in ids]
    assert (last.id, last.arguments, bool(calls[0].not_before)) == ("kept", {"text": "100%s"}, True)
