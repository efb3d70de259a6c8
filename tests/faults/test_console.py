"""The console in an outage, and behind a proxy."""

import asyncio
import contextlib
import re
import ssl

import trustme
from playwright.async_api import expect

from tests.gateway.browser import browsing, log_in, needs_browser
from tests.gateway.front import Front
from tests.gateway.test_buttons import button

pytestmark = needs_browser
expect.set_options(timeout=30_000)


async def test_it_serves_while_kafka_or_the_workers_are_away(fleet, stack):
    front = Front(fleet)
    worker = await fleet.serve(front.till.toolset)
    ann = await (await front.open()).key("submit")
    await ann.submit("asks", order="A", cents=6000, wait=0)
    await ann.reach("asks", "awaiting")
    await worker.__aexit__(None, None, None)
    await ann.submit("unread", order="B", wait=0)
    async with browsing(front.url) as page:
        await page.goto("/")
        await log_in(page, (await front.key("approve", "operate")).token)
        await expect(page.locator('td[data-label="Unread"]')).to_have_text("1")
        await page.goto("/call?toolset=till&id=unread")
        await expect(page.get_by_role("alert")).to_contain_text(re.compile("No worker.*Kafka: 1"))
        await asyncio.to_thread(stack.kafka.kill)
        try:
            await page.goto("/")
            await expect(page.get_by_role("status")).to_contain_text("Kafka does not answer")
            await page.goto("/approvals")
            await button(page, "Approve").click()
            await expect(page.get_by_role("status")).to_contain_text("Approved")
        finally:
            await asyncio.to_thread(stack.up)
    await fleet.serve(front.till.toolset)
    await fleet.holds("(SELECT count(*) = 2 FROM {schema}.finished WHERE code IS NULL)")
    assert sorted(front.till.paid) == [("A", 6000), ("B", 1)]


async def test_a_replay_that_loses_the_ledger_says_how_far_it_came(fleet):
    front, proxy, orders = Front(fleet), await fleet.proxy(), [str(n) for n in range(230)]
    await fleet.serve(front.till.toolset)
    front.till.down.update(orders)
    await (await fleet.client()).call_many(
        {"tool": "refund", "arguments": {"order": o}} for o in orders
    )
    front.till.down.clear()
    await front.open(postgres=proxy.url)
    async with browsing(front.url) as page:
        await page.goto("/dead-letters/replay")
        await log_in(page, (await front.key("operate")).token)
        # The second page of 200 waits for this lock, and its connection is ended meanwhile.
        async with fleet.db.acquire() as db, db.transaction():
            last = f"SELECT FROM {fleet.namespace}.calls ORDER BY first_position DESC LIMIT 1"
            await db.execute(f"{last} FOR UPDATE")
            await button(page, "Replay 230").click(no_wait_after=True)
            blocked = "SELECT FROM pg_stat_activity WHERE $1 = ANY(pg_blocking_pids(pid))"
            await fleet.holds(f"EXISTS ({blocked})", db.get_server_pid())
            proxy.cut()
        await expect(page.get_by_role("main")).to_contain_text(
            re.compile(r"workers\s*200.*open\s*30", re.S)
        )
        await page.get_by_role("link", name="Preview the rest").click()
        await button(page, "Replay 30").click()
    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.calls)")
    assert sorted(order for order, _ in front.till.paid) == sorted(orders)


@contextlib.asynccontextmanager
async def tls_proxy(prefix, target):
    """Takes the prefix off, as an ingress does, and knows no other path. Gives its address."""

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            method, path, rest = head.split(" ", 2)
            if not path.startswith(f"{prefix}/"):
                return writer.write(b"HTTP/1.1 404 -\r\nContent-Length: 0\r\n\r\n")
            length = re.search(r"(?i)content-length: (\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            rest = re.sub("(?i)connection: .*", "Connection: close\r", rest)
            answer, request = await asyncio.open_connection("127.0.0.1", target())
            with contextlib.closing(request):
                request.write(f"{method} {path.removeprefix(prefix)} {rest}".encode() + body)
                writer.write(await answer.read())

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
    with contextlib.closing(server):
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}{prefix}"


async def test_it_works_behind_tls_under_a_prefix(fleet):
    front = Front(fleet)
    await fleet.serve(front.till.toolset)
    async with tls_proxy("/ops/rail", lambda: int(front.url.rpartition(":")[2])) as url:
        ann = await (await front.open(public_url=url)).key("submit")
        async with browsing(url, ignore_https_errors=True) as page:
            await page.goto(f"{url}/approvals")
            await log_in(page, (await front.key("approve", "operate")).token)
            await ann.submit("asks", order="A", cents=6000, wait=0)
            await button(page, "Approve").click()  # which the script has brought in
            await page.get_by_role("link", name="See the call").click()
            await page.get_by_role("link", name="Overview").click()
            await expect(page.get_by_role("status")).to_have_text("Healthy")
            [cookie] = await page.context.cookies()
            assert (cookie["secure"], cookie["path"], page.faults) == (True, "/ops/rail", [])
            await button(page, "Log out").click()
            await expect(page).to_have_url(f"{url}/login")
