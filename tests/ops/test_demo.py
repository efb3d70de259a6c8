import asyncio
import re
import signal
from dataclasses import replace

import httpx
import psutil
import pytest
from pydantic import TypeAdapter

from tests.support.fleet import TOOLRAIL, until
from toolrail.infra.stack import Stack
from toolrail.ops.demo.claims import check
from toolrail.ops.demo.story import Story


def processes_of(fleet):
    """What a command of this fleet started has its home in the environment or the arguments."""
    found = psutil.process_iter(["environ", "cmdline"])
    return [each for each in found if str(fleet.folder) in str(each.info)]


@pytest.fixture
def home(fleet):
    stack = Stack(fleet.folder / "home")
    yield stack
    stack.down()


async def test_the_demo_runs_twice_and_stops_only_what_it_started(fleet, home):
    ran = await fleet.cli("demo", kafka="", postgres="")
    assert ran.code == 0, ran.err
    assert "INFO starting 2 workers" in ran.err
    assert '{"' not in ran.err
    assert (ran.out.count("✓"), ran.out.count("✗")) == (7, 0)
    for words in ("scripted", "order:A-104", "ok on attempt 2", "resent: ok", "replayed: ok"):
        assert words in ran.out
    assert not processes_of(fleet)

    # Again, on servers that it did not start, and so must leave running.
    up = await fleet.cli("up", "--json")
    ran = await fleet.cli("demo", "--json", kafka="", postgres="")
    assert (ran.code, ran.json["ok"]) == (0, True), ran.err
    assert up.json == vars(home.running())
    assert (await fleet.cli("down")).code == 0
    assert not processes_of(fleet)
    assert_claims_can_fail(TypeAdapter(Story).validate_python(ran.json))


def assert_claims_can_fail(story):
    def failed(**changes):
        claims = check(replace(story, **changes), scripted=True)
        return [claim.name for claim in claims if not claim.held]

    assert failed() == []
    assert failed(refunds_cents=story.refunds_cents * 2) == ["refund paid once"]
    assert failed(messages=story.messages + 1) == ["dead letter replayed"]
    assert "writes take turns" in failed(sends=story.sends[::-1])
    assert len(failed(sends=[], run=replace(story.run, status="failed"))) == 7


async def test_the_demo_can_leave_the_console_open_on_its_data(fleet):
    demo = await fleet.start("demo", "--console")
    await demo.logged("Log in with")
    url, token = re.search(r"(http://\S+)\. Log in with (\w+)", demo.log).groups()
    async with httpx.AsyncClient(base_url=url, trust_env=False) as browser:
        await browser.post("/login", data={"key": token})
        assert "Refund $34.00 of order A-101." in (await browser.get("/approvals")).text
        assert "the mail service is down" in (await browser.get("/dead-letters")).text
    assert (await demo.stop(), demo.log.count("✓")) == (128 + signal.SIGTERM, 7)
    assert not processes_of(fleet)


async def test_an_interrupted_demo_leaves_nothing(fleet):
    demo = await asyncio.create_subprocess_exec(
        *TOOLRAIL, "demo", env=fleet.env(), stderr=asyncio.subprocess.PIPE
    )
    namespace = re.search(r"demo_\w+", (await demo.stderr.readline()).decode())[0]

    async def has_schema():
        return await fleet.db.fetchval("SELECT to_regnamespace($1) IS NOT NULL", namespace)

    await until(has_schema)
    assert len(processes_of(fleet)) == 3
    demo.send_signal(signal.SIGTERM)
    assert await demo.wait() == 128 + signal.SIGTERM
    assert not processes_of(fleet)
    assert not await has_schema()
