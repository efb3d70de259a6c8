"""A deployment as docs/guides/deploy.md describes it, on servers that refuse anything less."""

import asyncio
import base64
import contextlib
import json
import logging
import re
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import pytest

from tests.deploy import rights
from tests.deploy.billing import billing
from tests.deploy.servers import (
    PASSWORD,
    PGBOUNCER,
    Certificates,
    LockedKafka,
    LockedPostgres,
    PgBouncer,
)
from tests.support.fleet import TOOLRAIL, Fleet, until
from toolrail.infra.errors import ToolrailError
from toolrail.infra.kafka.connection import Connection
from toolrail.infra.ledger import Ledger
from toolrail.infra.settings import Settings
from toolrail.infra.stack import Addresses
from toolrail.infra.stack.ports import free_ports
from toolrail.producers import RunBusy
from toolrail.producers.postgres import PostgresStore

pytestmark = pytest.mark.stack
TARGET = "tests.deploy.billing:billing"
WRONG = "Wr0ng-wrong"


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("pems"))


@pytest.fixture(scope="module")
def servers(tmp_path_factory, pems):
    home = tmp_path_factory.mktemp("locked")
    both = LockedKafka(home / "kafka", pems), LockedPostgres(home / "postgres", pems)
    try:
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda server: server.start(), both))
        yield both
    finally:
        for server in both:
            server.kill() if server.name == "Kafka" else server.stop()


class Site(Fleet):
    """A fleet whose own addresses are an administrator's."""

    def __init__(self, servers, pems, folder):
        self.broker, self.database = servers
        self.pems, self.port = pems, self.database.port
        super().__init__(Addresses(self.broker.address, self.database.address), folder)

    def url(self, role="app", *, password=PASSWORD, host="127.0.0.1", query=None):
        query = query or f"sslmode=verify-full&sslrootcert={self.pems.ca}"
        return (
            f"postgresql://{self.namespace}_{role}:{password}@{host}:{self.port}/postgres?{query}"
        )

    def user(self, name, **changes):
        return {
            "kafka": self.broker.sasl,
            "kafka_ca_file": self.pems.ca,
            "kafka_sasl_mechanism": "SCRAM-SHA-512",
            "kafka_username": name,
            "kafka_password": PASSWORD,
            "postgres": self.url("owner" if name == "owner" else "app"),
            "create": False,
        } | changes

    async def prepare(self):
        await asyncio.gather(rights.allow(self), rights.grant(self, PASSWORD))
        commands = ("provision", TARGET), ("migrate",)
        for ran in await asyncio.gather(*(self.cli(*c, **self.user("owner")) for c in commands)):
            assert ran.code == 0, ran.err
        await self.sql("CREATE TABLE {schema}.charges (account text)")
        await self.sql("GRANT SELECT, INSERT ON {schema}.charges TO {schema}_app")

    async def client_as(self, monkeypatch, settings, **options):
        with monkeypatch.context() as patch:
            for name, value in settings.items():
                patch.setenv(f"TOOLRAIL_{name.upper()}", str(value or ""))
            return await self.client(kafka=settings["kafka"], **options)


@pytest.fixture
async def site(servers, pems, tmp_path):
    async with Site(servers, pems, tmp_path) as site:
        yield site


@pytest.fixture
def bouncer(site):
    if not PGBOUNCER:
        pytest.skip("PgBouncer is not installed")
    users = [f"{site.namespace}_{role}" for role in ("owner", "app")]
    server = PgBouncer(site.folder / "pgbouncer", site.pems, site.database, users)
    server.start()
    site.port = server.port
    yield server
    server.kill()


NO_SASL = {"kafka_sasl_mechanism": None, "kafka_username": None, "kafka_password": None}


def token(subject, seconds=600):
    claims = {"sub": subject, "iat": time.time() - 900, "exp": time.time() + seconds}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


def by_token_file(site, text):
    (file := site.folder / "token").write_text(text + "\n")
    return NO_SASL | {"kafka_sasl_mechanism": "OAUTHBEARER", "kafka_token_file": file}


@contextlib.contextmanager
def identity_provider():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"]))
            client = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
            good = b"grant_type=client_credentials&scope=kafka", f"producer:{PASSWORD}"
            answer = {"access_token": token("producer"), "expires_in": 600}
            if (form, client) != good:
                answer = {"error": "invalid_client"}
            self.send_response(401 if "error" in answer else 200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield {
            "kafka_sasl_mechanism": "oauthbearer",
            "kafka_token_url": f"http://127.0.0.1:{server.server_port}/token",
            "kafka_token_scope": "kafka",
        }
        server.shutdown()


async def test_the_documented_rights_are_enough_for_every_way_to_log_in(site, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    await site.prepare()
    worker = await site.worker(TARGET, **site.user("worker"))
    mutual = {"kafka_cert_file": site.pems.cert, "kafka_key_file": site.pems.key}
    with identity_provider() as by_token_url:
        ways = [
            {},
            {"kafka_sasl_mechanism": "scram_sha_256"},
            {"kafka_sasl_mechanism": "plain"},
            by_token_file(site, secret := token("producer")),
            by_token_url,
            NO_SASL | mutual | {"kafka": site.broker.mutual},
        ]
        for number, way in enumerate(ways, 1):
            client = await site.client_as(monkeypatch, site.user("producer", **way))
            result = await client.call("charge", {"account": "a"}, on_notice=lambda notice: None)
            assert result.output == number
    assert (await client.call("crash", id="c")).status == "dead"
    assert (await site.read("dead-letters", 1))[0]["id"] == "c"

    status, replay, doctor = await asyncio.gather(
        site.cli("status", "--json", **site.user("gateway")),
        site.cli("dlq", "replay", "--include-unknown", "--yes", **site.user("gateway")),
        site.cli("doctor", **site.user("owner", postgres=site.url())),
    )
    assert (status.code, replay.code, doctor.code) == (0, 0, 0), (status, replay, doctor)
    assert "TLS, SCRAM-SHA-512" in doctor.out
    assert "not checked" not in doctor.out
    await site.read("results", 1, where=lambda result: result["revision"] == 1)
    assert await worker.stop() == 0
    assert "can't" not in worker.log
    more = await site.cli("repartition", "billing", 3, **site.user("owner"))
    assert more.code == 0, more.err
    seen = caplog.text + worker.log + doctor.out + repr(Settings(kafka_password=PASSWORD))
    assert [each for each in (PASSWORD, secret) if each in seen] == []


async def test_a_client_outlives_its_tokens(site, monkeypatch, caplog):
    await site.prepare()
    await site.worker(TARGET, **site.user("worker"))
    made = []
    signer = SimpleNamespace(sign=lambda: made.append(1) or token("producer", seconds=2))
    monkeypatch.setitem(sys.modules, "signer", signer)
    by_function = NO_SASL | {
        "kafka_sasl_mechanism": "OAUTHBEARER",
        "kafka_token_function": "signer:sign",
        "kafka_sasl_extensions": "logicalCluster=lkc-1, identityPoolId=pool-2",
    }
    client = await site.client_as(monkeypatch, site.user("producer", **by_function))
    assert client._kafka.security.tokens.extensions()["identityPoolId"] == "pool-2"
    count, at_first = 0, len(made)
    while len(made) < at_first + 20:
        count += 1
        assert (await client.call("charge", {"account": "a"})).output == count
        await client.tools()
    assert [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING] == []


async def test_urls_of_hosted_databases_connect_or_name_the_option(site, monkeypatch):
    async def connects(query):
        url = site.postgres.partition("?")[0] + "?" + query
        async with Ledger(url, site.namespace, label="test", timeout_seconds=5) as ledger:
            return bool(await ledger.fetch("SELECT 1"))

    monkeypatch.setenv("SSL_CERT_FILE", str(site.pems.ca))
    bound = "sslmode=require&channel_binding=require"
    for query in "sslrootcert=system", bound, "connect_timeout=10&keepalives=1&gssencmode=disable":
        assert await connects(query)
    monkeypatch.setenv("SSL_CERT_FILE", str(site.pems.other_ca))
    for query, words in [
        ("sslrootcert=system&sslmode=require", "not trusted"),
        (bound, "not trusted"),
        ("connect_timeout=soon", "connect_timeout"),
        ("gssencmode=require", "gssencmode"),
        ("made_up=1", "made_up"),
    ]:
        with pytest.raises(ToolrailError, match=words):
            await connects(query)


async def test_a_refusal_by_kafka_names_its_cause(site):
    pems, mutual = site.pems, NO_SASL | {"kafka": site.broker.mutual}
    plain = {"kafka": site.broker.address}
    with identity_provider() as by_token_url:
        for changes, cause in [
            ({"kafka_password": WRONG}, "refused the user name or password for SCRAM-SHA-512"),
            ({"kafka_password": WRONG, "kafka_sasl_mechanism": "PLAIN"}, "refused the user name"),
            ({"kafka_ca_file": pems.other_ca}, "certificate is not trusted"),
            ({"kafka_ca_file": None}, "certificate is not trusted"),
            ({"kafka": site.broker.sasl.replace("127.0.0.1", "localhost")}, "mismatch"),
            (NO_SASL, "wants SASL"),
            (NO_SASL | {"kafka_ca_file": None}, "wants TLS"),
            (mutual, "wants a client certificate"),
            (mutual | {"kafka_cert_file": pems.other_cert}, "certificate that it trusts"),
            (plain, "has no TLS"),
            (plain | {"kafka_ca_file": None, "kafka_tls": False}, "takes no SASL"),
            (by_token_file(site, token("producer", -600)), "refused the OAUTHBEARER token"),
            (by_token_url | {"kafka_password": WRONG}, "gave no token ..invalid_client"),
        ]:
            settings = site.user("producer", create=None, **changes)
            with pytest.raises(ToolrailError, match=cause) as caught:
                await Connection(Settings.load(**settings)).start()
            assert WRONG not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("name", ["billing.workers", "billing.calls", "dead-letters"])
async def test_a_worker_that_lacks_an_acl_says_which(site, name):
    await rights.allow(site, but=("worker", name))
    async with site.new_worker(billing):
        pass  # creates the topics and the tables
    with pytest.raises(ToolrailError, match=f"ACLs refuse this user.*{site.namespace}.{name}"):
        await site.serve(billing, **site.user("worker", postgres=site.postgres))


async def test_a_producer_that_lacks_an_acl_is_told_so(site, monkeypatch, tools):
    async def ping() -> None:
        """Do nothing."""

    with pytest.raises(ToolrailError, match="Write on no topic"):
        await site.client_as(monkeypatch, site.user("stranger"))
    await rights.allow(site)
    with pytest.raises(ToolrailError, match=f"no ACL for {site.namespace}x.catalog"):
        await site.client_as(monkeypatch, site.user("producer"), namespace=f"{site.namespace}x")
    tools.read(key=None)(ping)
    await site.serve(tools)
    client = await site.client_as(monkeypatch, site.user("producer"))
    with pytest.raises(ToolrailError, match=f"AuthorizationFailed.*{site.namespace}.kit.calls"):
        await client.submit("ping")


async def test_without_rights_nothing_is_created_and_the_message_says_so(site):
    await asyncio.gather(rights.allow(site), rights.grant(site, PASSWORD))
    provision, migrate = await asyncio.gather(
        site.cli("provision", **site.user("worker")), site.cli("migrate", **site.user("worker"))
    )
    assert (provision.code, migrate.code) == (1, 1)
    assert "ACLs don't let this user create" in provision.err
    assert "permission denied for schema" in migrate.err
    with pytest.raises(ToolrailError, match="Run `toolrail migrate`"):
        await site.serve(billing, **site.user("worker"))


async def test_a_refusal_by_postgresql_names_its_cause(site):
    await rights.grant(site, PASSWORD)
    verified = "sslmode=verify-full&sslrootcert="
    for url, cause in [
        (site.url(password=WRONG), "password authentication failed"),
        (site.url(password=f"{WRONG}/x"), "percent-encoded"),
        (site.url(password=f"{WRONG}#x"), "percent-encoded"),
        (site.url(query=f"{verified}{site.pems.other_ca}"), "certificate is not trusted"),
        (site.url(host="localhost"), "mismatch"),
        (site.url(query=f"{verified}{site.folder}/none.pem"), "sslrootcert"),
        (site.url(query="sslmode=disable"), "no encryption"),
        (site.url(query="sslmode=Require"), "`sslmode` parameter must be one of"),
    ]:
        with pytest.raises(ToolrailError, match=cause) as caught:
            await Ledger(url, site.namespace, label="test", timeout_seconds=5).__aenter__()
        with pytest.raises(ToolrailError) as from_store:
            await PostgresStore(url).load("run")
        for error in (caught.value, from_store.value):
            assert WRONG not in "".join(traceback.format_exception(error))


async def test_through_pgbouncer_writes_keep_their_order_and_a_frozen_worker_is_ended(
    site, bouncer, monkeypatch
):
    await site.prepare()
    settings = site.user("worker", lease_seconds=2, connections=2)
    frozen = await site.worker(TARGET, **settings)
    client = await site.client_as(monkeypatch, site.user("producer"))
    calls = [
        {"tool": tool, "arguments": {"account": account}}
        for _ in range(10)
        for account in "abc"
        for tool in ("charge", "count")
    ]
    assert [r.output for r in await client.call_many(calls)] == sorted([*range(1, 11)] * 6)

    pending = await client.submit("charge", {"account": "a", "hang": True})
    locked = "EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 7)"
    await site.holds(locked)
    holders = "pg_stat_activity JOIN pg_locks USING (pid) WHERE objid = 7"
    ((name,),) = await site.sql(f"SELECT application_name FROM {holders}")
    assert re.fullmatch(r"toolrail:\d+:\d+:[0-9a-f]+", name)
    frozen.signal(signal.SIGSTOP)
    other = await site.worker(TARGET, **settings)
    assert (await pending.result()).output == 11
    assert not (await site.sql(f"SELECT {locked}"))[0][0]
    assert "can't" not in other.log
    assert "through a pooler" in (await site.cli("doctor", **site.user("owner"))).out


async def test_through_pgbouncer_a_gateway_needs_only_its_documented_rights(site, bouncer):
    await site.prepare()
    (port, metrics), settings = free_ports(2), site.user("gateway")
    command = *TOOLRAIL, "serve", f"--port={port}", f"--metrics-port={metrics}"
    gateway = await asyncio.create_subprocess_exec(*command, env=site.env(**settings))
    try:
        _, key = await asyncio.gather(
            site.serve(billing, **site.user("worker")),
            site.cli(
                "keys", "create", "--role", "submit", "--principal", "p", "--json", **settings
            ),
        )
        bearer = {"Authorization": f"Bearer {key.json['token']}"}
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:

            async def is_ready():
                assert gateway.returncode is None
                with contextlib.suppress(httpx.ConnectError):
                    return (await http.get("/readyz")).is_success

            await until(is_ready)
            call = {"id": "c", "tool": "crash"}
            answer = await http.post("/v1/calls?wait=30", json=call, headers=bearer)
            assert answer.json()["status"] == "dead"
            scraped = await http.get(f"http://127.0.0.1:{metrics}/metrics")
            assert 'toolrail_backlog_calls{toolset="billing"}' in scraped.text
    finally:
        with contextlib.suppress(ProcessLookupError):
            gateway.kill()
        await gateway.wait()


async def test_through_pgbouncer_one_process_holds_a_run(site, bouncer):
    await rights.grant(site, PASSWORD)
    await site.sql("ALTER ROLE {schema}_owner SET search_path = {schema}")

    async def takes(store):
        with contextlib.suppress(RunBusy):
            async with store.lock("run"):
                return True

    url = site.url("owner")
    async with PostgresStore(url) as one, PostgresStore(url) as two:
        for number in range(4):
            async with one.lock("run"):
                await one.append("run", number, "record")
                assert not any([await takes(two) for _ in range(4)])
            assert await takes(two)
        assert await two.load("run") == ["record"] * 4
        async with one.lock("run"):
            await one.__aexit__()  # as when its process dies
            await until(lambda: takes(two))
