"""Lookups that share a query get what a query of their own would have given."""

import asyncio
import random

import pytest

from toolrail.ops.gateway.shared_query import SharedQuery


@pytest.mark.parametrize("seed", range(20))
async def test_no_answer_is_older_than_its_question(seed):
    chance, table, queries = random.Random(seed), {}, []

    async def dawdle():
        for _ in range(chance.randrange(20)):
            await asyncio.sleep(0)

    async def fetch(values):
        queries.append(values)
        rows = [{"name": each, "version": table[each]} for each in values]
        await dawdle()
        return rows

    async def write_and_read(name):
        for version in range(10):
            await dawdle()
            table[name] = version
            assert (await shared.rows([name]))[name]["version"] == version

    shared = SharedQuery(fetch, "name")
    await asyncio.gather(*(write_and_read(bytes([n])) for n in range(30)))
    assert len(queries) < 150


async def test_a_request_that_leaves_or_a_query_that_fails_harms_no_later_one():
    answers = asyncio.Queue()

    async def fetch(values):
        if error := await answers.get():
            raise error
        return [{"name": each} for each in values]

    shared = SharedQuery(fetch, "name")
    leaving, staying = (asyncio.create_task(shared.rows([name])) for name in (b"a", b"b"))
    await asyncio.sleep(0)
    leaving.cancel()
    answers.put_nowait(OSError())
    with pytest.raises(OSError):  # noqa: PT011
        await staying
    answers.put_nowait(None)
    assert await shared.rows([b"c"]) == {b"c": {"name": b"c"}}
