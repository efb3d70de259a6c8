import html
import re

import pytest
from playwright.async_api import expect

from tests.gateway.browser import browsing, log_in, needs_browser
from tests.gateway.front import problem

pytestmark = pytest.mark.asyncio(loop_scope="module")

HOSTILE = "<img src=x onerror=alert(1)>\"'</textarea>\u202e"


async def logged_in(front, key):
    browser = front.holding(None)
    answer = await browser.post("/login", data={"key": f" {key.token}\r\n"})
    assert "httponly" in answer.headers["set-cookie"].lower()
    browser.csrf = re.search('"csrf" value="(\\w+)"', (await browser.get("/calls")).text)[1]
    return browser


async def crawl(browser):
    """Every page that links lead to, and the address of every form that changes something."""
    pages, forms, queue = {}, set(), ["/calls"]
    while queue:
        if (path := queue.pop()) not in pages:
            answer = await browser.get(path, follow_redirects=True)
            assert (
                "default-src 'none'" in answer.raise_for_status().headers["content-security-policy"]
            )
            pages[path] = text = answer.text
            queue += map(html.unescape, re.findall('<a [^>]*href="(/[^"#]*)"', text))
            forms.update(map(html.unescape, re.findall('method="post" action="([^"]*)"', text)))
    return pages, forms - {"/logout"}


async def fill(front, tenant, order):
    ann = await front.key("submit", principal="ann", tenant=tenant)
    await ann.submit(f"{order}-ok", order=order, card="4242-4242", run_id=order)
    await ann.submit(f"{order}-doubt", order=order, cents=-1, run_id=order)
    front.till.down.add(order)
    await ann.submit(f"{order}-dead", order=order, cents=2, card="4242-4242")
    front.till.down.clear()
    await ann.submit("asks", order=order, cents=6000, wait=0)
    await ann.reach("asks", "awaiting")
    return ann


@needs_browser
async def test_a_person_approves_a_refund_and_replays_dead_letters(front):
    ann = await fill(front, "shop", "A-104")
    front.till.down.add("A-105")
    await ann.submit("edit", order="A-105", cents=3)
    front.till.down.clear()
    bob = await front.key("approve", "operate", principal="bob", tenant="shop")
    async with browsing(front.url) as page:
        await page.goto("/approvals")
        await log_in(page, bob.token)
        await expect(
            page.get_by_role("heading", name="Refund 6000 cents of A-104.")
        ).to_be_visible()
        for key in ("Tab", "Enter", "Tab", "Tab", "Tab", "Tab"):  # skip the menu, pass the facts
            await page.keyboard.press(key)
        await expect(page.get_by_role("button", name="Approve")).to_be_focused()
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("status")).to_contain_text("Approved")
        assert (await ann.result("asks"))["status"] == "ok"

        await page.get_by_role("link", name="Dead letters").click()
        await page.get_by_role("link", name="edit").click()
        await page.get_by_text("Edit the arguments").click()
        await page.get_by_label("New arguments").fill('{\n"order": "A-105", "cents": 30}')
        await page.get_by_role("button", name="Replay with these").click()
        await expect(page.get_by_role("status")).to_contain_text(
            "Replayed with new arguments by bob"
        )

        await page.get_by_role("link", name="Dead letters").click()
        await page.get_by_role("link", name="Replay all").click()
        await expect(page.get_by_text("Later writes have overtaken 1")).to_be_visible()
        await expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
        await page.get_by_role("link", name="Add those overtaken or redone").click()
        await page.get_by_role("button", name="Replay 1").click()
        await expect(page.get_by_role("heading", name="Replayed")).to_be_visible()
        assert page.faults == []
    results = [await ann.result(id) for id in ("A-104-dead", "edit", "A-104-doubt")]
    assert [each["status"] for each in results] == ["ok", "ok", "dead"]
    assert sorted(front.till.paid) == [("A-104", 1), ("A-104", 2), ("A-104", 6000), ("A-105", 30)]


async def test_every_page_keeps_text_as_text_and_no_form_works_from_elsewhere(front):
    await fill(front, "hostile", HOSTILE)
    await front.fleet.send("till", HOSTILE.encode())
    await front.fleet.holds("EXISTS (SELECT FROM {schema}.every_call WHERE code = 'malformed')")
    browser = await logged_in(front, await front.key("approve", "operate"))
    pages, forms = await crawl(browser)
    assert {path.partition("?")[0] for path in pages} == {
        *("/", "/calls", "/call", "/lane", "/run", "/approvals", "/tools", "/calls/cancel"),
        *("/dead-letters", "/dead-letters/replay"),
    }
    text = "".join(pages.values())
    assert "&lt;img src=x" in text
    assert not [each for each in ("<img src=x", "\u202e", "4242-4242", "<script>") if each in text]

    stranger = await logged_in(front, await front.key("approve", "operate", tenant="stranger"))
    before = await front.fleet.sql("SELECT count(*) FROM {schema}.events")
    assert len({form.partition("?")[0] for form in forms}) == 9
    for form in forms:
        data = {"csrf": browser.csrf, "applied": "true"}
        assert problem(await browser.post(form, data=data | {"csrf": stranger.csrf}))[1] == "csrf"
        for header in ({"Origin": "https://other.example"}, {"Sec-Fetch-Site": "same-site"}):
            assert problem(await browser.post(form, data=data, headers=header))[1] == "csrf"
        assert (await front.anyone.post(form, data=data)).headers["location"] == "/login"
        await stranger.post(form, data=data | {"csrf": stranger.csrf})
    assert await front.fleet.sql("SELECT count(*) FROM {schema}.events") == before
    assert await front.fleet.sql("TABLE {schema}.pauses") == []
    for path in pages:
        assert (await front.anyone.get(path)).status_code == 303
        assert "-doubt</code>" not in (await stranger.get(path)).text
    assert problem(await browser.get("/v1/tools"))[0] == 401  # a cookie is no token


async def test_each_role_has_its_own_pages_and_decisions(front):
    ann = await fill(front, "roles", "R")
    approver = await logged_in(front, await front.key("approve", tenant="roles"))
    operator = await logged_in(front, await front.key("operate", tenant="roles"))
    (seen, decisions), (_, operations) = await crawl(approver), await crawl(operator)
    assert "for the operator only" not in "".join(seen.values())
    for browser, forms in ((approver, operations), (operator, decisions)):
        for form in forms:
            answer = await browser.post(form, data={"csrf": browser.csrf, "applied": "true"})
            assert problem(answer) == (403, "missing_role")

    async def decide(browser, action, id, **data):
        query = {"toolset": "till", "tenant": "roles", "id": id, "revision": 0}
        data["csrf"] = browser.csrf
        return (await browser.post(f"/call/{action}", params=query, data=data)).status_code

    assert await decide(approver, "deny", "asks", reason="No.") == 303
    assert await decide(operator, "resolve", "R-doubt", applied="true", output="{") == 422
    assert await decide(operator, "resolve", "R-doubt", applied="true", output="7") == 303
    assert await decide(operator, "discard", "R-dead", reason="Old.") == 303
    assert (await ann.result("asks"))["error"]["code"] == "denied"
    assert (await ann.result("R-doubt"))["output"] == 7
    assert "There are no dead letters" in (await operator.get("/dead-letters")).text


async def test_a_login_ends_with_its_key_or_when_it_is_ended(front):
    key, submitter = await front.key("operate"), await front.key("submit")
    for refused in (submitter.token, "trk_guess"):
        assert (await front.anyone.post("/login", data={"key": refused})).status_code == 403
    sent = await front.holding(None).post("/login", data={"key": key.token, "next": "//other"})
    assert sent.headers["location"] == "/"
    first, second = await logged_in(front, key), await logged_in(front, key)
    kept = dict(first.cookies)
    await first.post("/logout", data={"csrf": first.csrf})
    first.cookies.update(kept)
    assert [(await each.get("/")).status_code for each in (first, second)] == [303, 200]
    await front.keys.revoke(key.key.id)
    assert (await second.get("/")).status_code == 303


async def test_a_form_from_before_an_edit_approves_nothing(front):
    ann = await fill(front, "stale", "S")
    bob = await front.key("approve", "operate", tenant="stale")
    browser = await logged_in(front, bob)
    (form,) = [each for each in (await crawl(browser))[1] if "/approve" in each]
    front.till.down.add("S")
    await bob.post("/v1/approvals/till/asks/approve")
    assert (await ann.result("asks"))["status"] == "dead"
    edit = {"arguments": {"order": "S", "cents": 900_000}}
    await bob.post("/v1/dead-letters/till/asks/replay", json=edit)
    await ann.reach("asks", "awaiting")
    assert problem(await browser.post(form, data={"csrf": browser.csrf})) == (409, "refused")
    odd = await front.anyone.post("/login", headers={"Origin": "http://["})
    assert problem(odd) == (403, "csrf")
