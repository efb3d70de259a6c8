"""An on-call engineer's jobs, in a real browser."""

import re
import uuid

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.gateway.browser import browsing, log_in, needs_browser
from tests.gateway.front import Front
from tests.gateway.test_buttons import ann, button, die, open_call, page
from tests.support.script import Script, call
from toolrail.producers import Agent, Budget, FolderStore
from toolrail.tools import Context, RetryPolicy, Toolset, TryAgain

__all__ = ["ann", "page"]

pytestmark = [pytest.mark.asyncio(loop_scope="module"), needs_browser]

ANN = {"id": "ann", "tenant": "shop"}
expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def admin(front):
    return await front.fleet.admin()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client(front):
    mail = Toolset("mail", partitions=1)

    @mail.write(key="to:{to}", retry=RetryPolicy(attempts=1), commutes=True)
    async def send(ctx: Context, to: str, fault: str = "") -> None:
        """Send a mail, or fail at first."""
        if fault and ctx.call_id not in failed:
            failed.add(ctx.call_id)
            raise TryAgain(fault)

    failed = set()
    await front.fleet.serve(mail)
    return await front.fleet.client()


def main(page):
    return page.get_by_role("main")


async def rows(page):
    return await page.locator("tbody tr td:first-child").all_inner_texts()


async def asks(ann, id, cents=6000):
    await ann.submit(id, order=id, cents=cents, wait=0)
    await ann.reach(id, "awaiting")


async def test_the_overview_opens_with_a_verdict_and_stays_current(front, page, admin):
    await page.goto("/")
    await expect(page.get_by_role("status")).to_have_text("Healthy")
    await admin.pause(tool="refund")
    await page.get_by_role("link", name="refund is paused.").click()
    await admin.pause(toolset="till")
    await button(page, "Resume").click()
    await expect(page.get_by_role("status")).to_contain_text("still paused, since all of till is")
    await admin.resume(toolset="till")
    await page.reload()
    await expect(page.get_by_role("status")).to_have_text("refund is not paused.")


async def test_an_update_moves_nothing_that_is_in_use(front, page, ann, admin):
    for id in "above", "typed", "below":
        await asks(ann, id)
    await page.goto("/approvals")
    card = page.get_by_role("article").filter(has_text="of typed")
    await card.get_by_role("textbox").fill("Too mu")
    place = await card.bounding_box()
    await admin.deny("above"), await admin.deny("below"), await asks(ann, "later")
    await expect(page.get_by_role("article")).to_contain_text(["above", "typed", "later"])
    await expect(page.locator(".gone")).to_contain_text("above")
    assert await card.bounding_box() == place
    await expect(card.get_by_role("textbox")).to_have_value("Too mu")

    await admin.approve("typed", by="carol"), await admin.deny("later")
    await card.get_by_role("button", name="Deny").click()
    await expect(page.get_by_role("alert")).to_contain_text("It was approved by carol")
    await expect(page.get_by_label("What you typed")).to_have_text("Too mu")


async def test_typing_outlives_a_mistake_and_the_end_of_a_login(front, ann):
    await asks(ann, "long")
    key = await front.key("approve", principal="dora", tenant="shop")
    async with browsing(front.url) as page:
        await open_call(page, "long")
        await log_in(page, key.token)
        reason = page.get_by_label("Reason for denying")
        await reason.fill("x" * 5000)
        await reason.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("not 5,000")
        await expect(reason).to_have_value("x" * 5000)
        await reason.fill('Not "today".')
        await page.context.clear_cookies()
        await reason.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("login has ended")
        await log_in(page, key.token)
        await expect(reason).to_have_value('Not "today".')
        await ann.reach("long", "awaiting")
        await button(page, "Deny").click()
        await page.get_by_role("link", name="See the call").click()
        await expect(page.locator(".events")).to_contain_text(
            re.compile("by dora.*Not .today", re.S)
        )


async def test_a_key_says_what_it_cannot_do(front, ann):
    await asks(ann, "own", cents=90_000)
    for options, path, words in [
        ({"principal": "ann", "tenant": "shop"}, "/approvals", "someone else must approve"),
        ({"rate": "2/min"}, "/approvals", "only the calls that have no tenant"),
    ]:
        async with browsing(front.url) as page:
            await page.goto(path)
            await log_in(page, (await front.key("approve", **options)).token)
            await expect(main(page)).to_contain_text(words)
            await expect(button(page, "Approve")).to_have_count(0)
            await page.evaluate("document.querySelector('[name=csrf]').value = 'old'")
            for _ in range(3):  # past the rate limit
                await page.request.get("/calls")
            await button(page, "Log out").click()
            await expect(page.get_by_label("API key")).to_be_visible()
    await (await front.fleet.admin()).deny("own")


async def test_one_box_finds_it_and_counts_lead_to_their_calls(front, page, ann, admin):
    await ann.submit("find-me", order="A-104", run_id="run-9")
    await ann.submit("nothing", order="A-105", cents=0)
    await die(front, ann, "twice")
    await admin.replay_one("twice")
    await ann.result("twice")
    for text, found in (
        ("A-104", ["find-me"]),
        ("run-9", ["find-me"]),
        ("nothing_to_refund ", ["nothing"]),
    ):
        await page.goto("/calls")
        await page.get_by_label("Search").fill(text)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")
        assert await rows(page) == found
    await page.goto("/search?q=find-me")
    await expect(page.get_by_role("heading", level=1)).to_contain_text("refund find-me")
    for query, offered in ("key=A-104", "key order:A-104"), ("tool=Refund+", "tool refund"):
        await page.goto(f"/calls?{query}")
        await expect(page.get_by_role("link", name=offered)).to_be_visible()

    await page.goto("/tools?sort=failed")
    await page.locator('td[data-label="Failed"] a').first.click()
    await expect(page.locator("tbody tr td:first-child")).to_have_text(["twice", "nothing"])
    await page.goto("/calls?outcome=stopped&since=1h")
    assert "long" in await rows(page)
    await page.goto("/calls?since=soon")
    await expect(page.get_by_role("alert")).to_contain_text("is no time")


async def test_a_waiting_call_leads_to_what_frees_it(front, page, ann, admin):
    await admin.pause(tool="refund")
    for id in "first", "second", "third":
        await ann.submit(id, order="queue", wait=0)
        await ann.reach(id, "waiting")
    await page.goto("/calls?key=order:queue&tenant=nobody")
    await expect(page.get_by_role("link", name="Cancel these")).to_have_count(0)
    await open_call(page, "second")
    await page.get_by_role("link", name="See that call").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("first")
    since = (await admin.story("third")).admitted_at.isoformat().replace("+", "%2B")
    await page.goto(f"/calls?key=order:queue&since={since}")
    await page.get_by_role("link", name="Cancel these").click()
    await button(page, "Cancel 1").click()
    await expect(page.get_by_role("status")).to_contain_text("None of these")
    await open_call(page, "first")
    await button(page, "Resume").click()
    assert [(await ann.result(id))["status"] for id in ("second", "third")] == ["ok", "error"]


async def test_letters_by_cause_in_pages_and_a_double_click(front, page, client, admin):
    faults = [f"No connection for order A-{n}." for n in range(123)] + ["HTTP 429.", "HTTP 503."]
    calls = [
        {"tool": "send", "arguments": {"to": str(n), "fault": f}} for n, f in enumerate(faults)
    ]
    results = await client.call_many(calls)
    assert [each.count for each in await admin.dead_letter_summary(tool="send")] == [123, 1, 1]
    await page.goto("/dead-letters?tool=send")
    for name, place in (
        ("Next page", "51 to 100"),
        ("Next page", "101 to 125"),
        ("Back", "51 to 100"),
    ):
        await page.get_by_role("link", name=name).click()
        await expect(page.locator("#pages")).to_contain_text(f"{place} of 125")
    await page.get_by_role("link", name="Replay…").first.click()
    await button(page, "Replay 123").click(trial=True)
    await button(page, "Replay 123").dblclick()
    for _ in range(2):
        await expect(page.locator(".figures")).to_contain_text(re.compile(r"workers\s*123"))
        await page.reload()

    died = (await admin.story(id := results[-1].id)).finished_at
    assert (await front.fleet.cli("dlq", "discard", id, "--reason", "Sent by hand.")).code == 0
    story = await admin.story(id)
    assert (story.finished_at, story.events[-1].detail) == (died, "Sent by hand.")


async def test_a_key_is_in_the_order_of_running_and_a_run_is_whole(front, ann, admin, tmp_path):
    await asks(ann, "lane")
    await ann.submit("lane-quick", order="lane")
    await admin.approve("lane")
    await ann.result("lane")
    turns = [call("refund", order=f"r{n}", card="4242-7") for n in range(230)]
    agent = Agent(
        model=Script(turns, "All refunded."),
        client=await front.fleet.client(),
        store=FolderStore(tmp_path),
        budget=Budget(calls=300),
    )
    await agent.run("Refund them all.", principal=ANN, run_id="big")
    other = await Front(front.fleet).open(runs=tmp_path)
    async with browsing(other.url) as page:
        await page.goto("/lane?toolset=till&key=order:lane")
        await log_in(page, (await other.key("operate")).token)
        assert await rows(page) == ["lane-quick", "lane"]
        await page.goto("/run?id=big&tenant=shop")
        assert await rows(page) == [f"big:1.{n}" for n in range(1, 231)]
        await expect(main(page)).to_contain_text(re.compile("Refund them all.*All refunded", re.S))
        assert "4242-7" not in await page.content()


@pytest.mark.parametrize("width", [1280, 390])
async def test_nothing_is_cut_off_with_uuids(front, page, ann, width):
    id, key, run = (str(uuid.uuid4()) for _ in range(3))
    front.till.down.add(key)
    await ann.submit(id, order=key, run_id=run)
    await asks(ann, str(uuid.uuid4()))
    await page.set_viewport_size({"width": width, "height": 800})
    overflowing = """() => [document.documentElement, ...document.querySelectorAll(".card")]
        .filter(each => each.scrollWidth > each.clientWidth + 1)
        .map(each => each.innerText.slice(0, 60))"""
    for path in (
        *("/", "/calls", "/approvals", "/dead-letters", "/tools", "/tools?name=refund"),
        *(f"/call?toolset=till&tenant=shop&id={id}", f"/run?tenant=shop&id={run}"),
    ):
        await page.goto(path)
        assert await page.evaluate(overflowing) == [], path


async def test_an_unreadable_record_shows_what_it_safely_can(front, page, admin):
    plain = Toolset("plain", partitions=1)
    plain.read(name="nothing", description="Do nothing.")(lambda: None)
    await front.fleet.serve(plain)
    await front.fleet.send("plain", b'{"id": 5, "tool": ["send"]}')
    await front.fleet.send("plain", b"\xffnot JSON")  # it may be meant for a tool with a secret
    await front.fleet.holds("count(*) = 2 FROM {schema}.calls WHERE toolset = 'plain'")
    letters = [each async for each in admin.dead_letters(toolset="plain")]
    for letter, shown in zip(letters, ['"tool": ["send"]', "They are withheld"], strict=True):
        await page.goto(f"/search?q={letter.id}")
        await expect(main(page)).to_contain_text(shown)
