"""The Java and Node examples. Run by `make languages`: the name keeps it out of `make test`."""

import asyncio
import json
import random
import subprocess
from asyncio.subprocess import PIPE
from collections import defaultdict

import pytest
from aiokafka import AIOKafkaConsumer

from tests.support.desk import desk as desk
from tests.support.fleet import ROOT

pytestmark = pytest.mark.asyncio(loop_scope="module")

VECTORS = ROOT / "docs/key-vectors.json"
JAVA = ["java", "-cp", "target/classes:target/dependency/*"]
SEND = {"java": [*JAVA, "example.Send"], "node": ["node", "send.js"]}
CHECK = {"java": [*JAVA, "example.Vectors"], "node": ["node", "vectors.js"]}


async def start(desk, language, calls):
    process = await asyncio.create_subprocess_exec(
        *SEND[language],
        cwd=ROOT / "examples" / language,
        env=desk.fleet.env(),
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
    )
    process.stdin.write("\n".join(json.dumps(call) for call in calls).encode())
    process.stdin.close()
    return process


async def results_of(process):
    out, err = await process.communicate()
    assert process.returncode == 0, err.decode()
    return [json.loads(line) for line in out.splitlines()]


async def places(desk, prefix, count):
    """The record keys and partitions that `count` calls were sent with, by their ids' ends."""
    topic, found = f"{desk.fleet.namespace}.desk.calls", defaultdict(set)
    options = {"bootstrap_servers": desk.fleet.kafka, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(topic, **options) as consumer:
        while count:
            record = await consumer.getone()
            if (id := json.loads(record.value)["id"]).startswith(prefix):
                found[id.split("/")[-1]].add((record.key.decode(), record.partition))
                count -= 1
    return found


@pytest.mark.parametrize("language", SEND)
async def test_the_key_vectors_pass(language):
    printed = subprocess.check_output([*CHECK[language], VECTORS], cwd=ROOT / "examples" / language)
    assert printed.decode() == f"{len(json.loads(VECTORS.read_text()))} vectors pass\n"


async def test_three_languages_write_to_one_record_in_order(desk):
    page, lines, processes = "café 😀", [], []

    def appends(sender):
        lines.extend(texts := [f"{sender} {number}" for number in range(20)])
        return [
            {"id": f"order/{text}", "tool": "append", "arguments": {"page": page, "text": text}}
            for text in texts
        ]

    await desk.client.submit("hold", {"page": page})  # so that all of them queue in one lane
    await desk.client.submit_many(appends("python"))
    for language in SEND:
        processes.append(process := await start(desk, language, appends(language)))
        said = b""
        while not said.endswith(b"sent 20\n"):
            line = await process.stderr.readline()
            assert line, said.decode()
            said += line
    last = await desk.client.submit_many(appends("python again"))
    desk.gates[page].set()

    outputs = [result["output"] for each in processes for result in await results_of(each)]
    await last[-1].result()
    assert desk.pages[page] == ["held", *lines]
    assert outputs == list(range(22, 62))
    assert len(set.union(*(await places(desk, "order/", 80)).values())) == 1


@pytest.mark.parametrize("language", SEND)
async def test_calls_with_several_keys_keep_their_order_on_each(desk, language):
    chance, pages = random.Random(0), [f"{language} {n}" for n in range(6)]
    touched = [chance.sample(pages, chance.choice([1, 2, 3])) for _ in range(60)]
    calls = [
        {
            "id": f"several/{language}/{n}",
            "tool": "stamp",
            "arguments": {"pages": each, "text": str(n)},
            "principal": {"tenant": chance.choice([None, "acme"])},
        }
        for n, each in enumerate(touched)
    ]
    results = await results_of(await start(desk, language, calls))
    assert [result["status"] for result in results] == ["ok"] * 60
    for page in pages:
        assert desk.pages[page] == [str(n) for n, each in enumerate(touched) if page in each]


async def test_keys_from_the_catalog_and_their_partitions_are_pythons(desk):
    instants = [
        "2030-01-31t00:30:59.1234567-0230",
        "2030-01-01 00:00+01:00",
        "2030-01-31T09:30:00.0",
    ]

    def calls(sender):
        return [
            {
                "id": f"keys/{sender}/{n}",
                "tool": "locate",
                "arguments": {
                    "trip": f"{n:X}" * 32,
                    "at": instants[n % 3],
                    "seat": {"row": 2**60 + n},
                },
                "principal": {"tenant": "a$1\\"},
            }
            for n in range(12)
        ]

    keys = [result.key for result in await desk.client.call_many(calls("python"))]
    for language in SEND:
        results = await results_of(await start(desk, language, calls(language)))
        assert [(each["status"], each["key"]) for each in results] == [("ok", key) for key in keys]
    found = await places(desk, "keys/", 36)
    assert [[key for key, _ in found[str(n)]] for n in range(12)] == [[key] for key in keys]


@pytest.mark.parametrize("language", SEND)
async def test_a_call_with_no_key_stops_the_whole_file(desk, language):
    good = {"id": f"good-{language}", "tool": "append", "arguments": {"page": language}}
    process = await start(desk, language, [good, {"id": "bad", "tool": "append"}])
    assert b"Nothing was sent. Call 2: invalid_arguments" in (await process.communicate())[1]
    assert (await desk.client.call("append", {"page": language})).output == 1


async def test_node_seals_a_call_with_a_sensitive_argument(desk):
    call = {"id": "sealed", "tool": "sign", "arguments": {"page": "deed", "pin": "73115249"}}
    process, admin = await start(desk, "node", [call]), await desk.fleet.admin()
    await desk.fleet.holds("EXISTS (SELECT FROM {schema}.calls WHERE state = 'awaiting')")
    await admin.approve("sealed")
    assert [each["output"] for each in await results_of(process)] == ["signed"]
    (sent,) = [each for each in await desk.fleet.dump("desk.calls") if each["id"] == "sealed"]
    assert "arguments" not in sent
    resent = await desk.client.call("sign", call["arguments"], id="sealed")
    assert (resent.status, desk.pages["deed"]) == ("ok", ["signed"])  # so it had the same pin
