import asyncio
from types import SimpleNamespace
from urllib.parse import urlsplit

import asyncpg
import pytest
import pytest_asyncio

from tests.deploy.servers import PGBOUNCER, PgBouncer
from tests.support.fleet import Fleet
from toolrail.infra.stack.account import hand_over, unprivileged
from toolrail.infra.stack.programs import postgres_binaries

pytestmark = pytest.mark.asyncio(loop_scope="module")
TARGET = "tests.integrations.sqlalchemy_toolset:notes"
LINES = ["core", "core", "orm"]


class PlainPgBouncer(PgBouncer):
    """Before the tests' own PostgreSQL, which has no TLS."""

    def _prepare(self, port, tag):
        config, to = self.folder / f"{tag}.ini", urlsplit(self._postgres)
        config.write_text(f"""
[databases]
* = host={to.hostname} port={to.port} user={to.username} password={to.password}
[pgbouncer]
listen_addr = {to.hostname}
listen_port = {port}
unix_socket_dir =
pool_mode = transaction
server_round_robin = 1
auth_type = any
""")
        hand_over(config)
        return [*unprivileged(config, postgres_binaries(None)), PGBOUNCER, config]


@pytest.fixture(scope="module", params=["direct", "pgbouncer"])
def postgres(request, stack, tmp_path_factory):
    url = (stack.running() or stack.up()).postgres
    if request.param == "direct":
        yield urlsplit(url)
        return
    if not PGBOUNCER:
        pytest.skip("PgBouncer is not installed")
    folder = tmp_path_factory.mktemp("pgbouncer")
    server = PlainPgBouncer(folder, SimpleNamespace(server=None), url, [])
    server.start()
    yield urlsplit(url.replace(f":{urlsplit(url).port}/", f":{server.port}/"))
    server.kill()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def book(stack, postgres, tmp_path_factory):
    """A worker with a database of its own, since the table has a plain name."""
    async with Fleet(stack.running(), tmp_path_factory.mktemp("notes")) as fleet:
        await fleet.db.execute(f"CREATE DATABASE {fleet.namespace}")
        url = postgres._replace(path=f"/{fleet.namespace}").geturl()

        def start():
            return fleet.worker(TARGET, postgres=url, lease_seconds=2)

        async def run(tool, page, **arguments):
            result = await client.call(tool, {"page": page, **arguments}, wait=40)
            rows = await db.fetch("SELECT line FROM notes WHERE page = $1 ORDER BY id", page)
            return result, [line for (line,) in rows]

        worker, client = await start(), await fleet.client()
        db = await asyncpg.create_pool(fleet.postgres, database=fleet.namespace, min_size=0)
        await run("create", "")
        yield SimpleNamespace(run=run, start=start, worker=worker)
        await fleet.processes[-1].kill()
        await db.close()
        await fleet.db.execute(f"DROP DATABASE {fleet.namespace} WITH (FORCE)")


@pytest.mark.parametrize(
    ("then", "status", "attempts", "lines"),
    [
        ("return", "ok", 1, LINES),
        ("refuse", "error", 1, []),
        ("raise", "dead", 2, []),
        ("raise once", "ok", 2, LINES),
    ],
)
async def test_writes_commit_only_with_a_result(book, then, status, attempts, lines):
    result, written = await book.run("note", then, then=then)
    assert (result.status, result.attempts, written) == (status, attempts, lines)
    assert result.applied == ("yes" if lines else "no")


async def test_a_time_out_undoes_session_commit(book):
    result, written = await book.run("hang", "hang")
    assert (result.error.code, result.applied, written) == ("retries_exhausted", "no", [])


async def test_a_rollback_undoes_what_came_after_the_last_commit(book):
    result, written = await book.run("recover", "recover")
    assert (result.status, result.attempts, written) == ("ok", 1, ["first", "last"])


async def test_calls_at_once_keep_apart_and_leave_ctx_db_as_it_was(book):
    pages = [f"page-{number}" for number in range(8)]
    await asyncio.gather(*(book.run("note", page) for page in pages))
    for result, written in await asyncio.gather(*(book.run("look", page) for page in pages)):
        assert (result.output, written) == (["red", {"a": [1]}, "5", 3, "1"], LINES)


async def test_no_statement_is_named_which_a_pooler_could_hand_on(book):
    result, _ = await book.run("named", "named")
    assert result.output == 0


async def test_a_crash_after_session_commit_writes_once(book):
    call = asyncio.create_task(book.run("note", "crash", then="crash once"))
    assert await book.worker.wait() == 9
    await book.start()
    result, written = await call
    assert (result.status, result.attempts, written) == ("ok", 2, LINES)
