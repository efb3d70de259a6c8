import asyncio
import contextlib
import json
import sqlite3
import sys

from tests.support.fleet import ROOT, Process, until
from toolrail.tools.shop import shop


def event(id, cents):
    fields = {"event_id": id, "order_id": "A-104", "customer_id": "u-7", "cents": cents}
    return json.dumps(fields).encode()


async def start_app(fleet):
    with (path := fleet.folder / f"app-{len(fleet.processes)}.log").open("w") as log:
        started = await asyncio.create_subprocess_exec(
            sys.executable,
            ROOT / "examples/events/app.py",
            cwd=fleet.folder,
            env=fleet.env(),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    fleet.processes.append(app := Process(started, path))
    await app.logged("started successfully")
    return app


async def test_each_event_pays_once_and_none_is_lost(fleet, tools):
    def books(query):
        with contextlib.closing(sqlite3.connect(fleet.folder / "returns.db")) as db:
            return db.execute(query).fetchall()

    @tools.read
    async def other() -> None:
        """Make a namespace that has no shop yet."""

    await fleet.serve(tools)
    await fleet.create_topic(topic := f"{fleet.namespace}.returns")
    producer = await fleet.producer()
    await producer.send_and_wait(topic, event("e1", 100), headers=[("odd", b"\xff")])
    for value in (b"\xff", event("e1", 100), event("e2", 200), event("e1", 1), event("e3", 9000)):
        await producer.send_and_wait(topic, value)

    app = await start_app(fleet)
    await app.logged("No worker offers refund_order yet.")
    assert await app.stop() == 0  # with the first event in hand

    await fleet.serve(shop)
    await start_app(fleet)
    await until(lambda: len(books("SELECT 1 FROM refunds UNION ALL SELECT 1 FROM set_aside")) == 5)
    assert books("SELECT id, outcome FROM refunds ORDER BY id") == [
        ("return-e1", "paid"),
        ("return-e2", "paid"),
        ("return-e3", "refund_too_large"),
    ]
    assert {record for (record,) in books("SELECT record FROM set_aside")} == {
        b"\xff",
        b"return-e1",
    }
    paid = await fleet.sql("SELECT cents FROM {schema}.shop_refunds ORDER BY id")
    assert [cents for (cents,) in paid] == [100, 200]
