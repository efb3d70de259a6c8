"""In a real browser, a button does what the page shows, and a double click does it once."""

import re

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.gateway.browser import browsing, log_in, needs_browser

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    needs_browser,
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page(front):
    key = await front.key("approve", "operate", principal="bob")
    async with browsing(front.url) as page:
        await page.goto("/calls")
        await log_in(page, key.token)
        yield page


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def ann(front):
    return await front.key("submit", principal="ann", tenant="shop")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True).first


async def open_call(page, id):
    await page.goto(f"/call?toolset=till&tenant=shop&id={id}")


async def die(front, ann, id, **arguments):
    front.till.down.add(id)
    assert (await ann.submit(id, order=id, **arguments)).json()["status"] == "dead"
    front.till.down.clear()


def paid(front, id):
    return [cents for order, cents in front.till.paid if order == id]


async def press_and_find_nothing_to_press(page, name):
    """A second click may come at any time, and the next page may be scrolled otherwise."""
    await button(page, name).click()
    await expect(page.get_by_role("status")).to_be_visible()
    await expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)


@pytest.mark.parametrize(("name", "status"), [("Approve", "ok"), ("Deny", "error")])
async def test_a_double_click_decides_one_call(front, page, ann, name, status):
    first, second = f"{name}-1", f"{name}-2"
    for id in (first, second):
        await ann.submit(id, order=id, cents=6000, wait=0)
        await ann.reach(id, "awaiting")
    await page.goto("/approvals")
    box = await button(page, name).bounding_box()
    await press_and_find_nothing_to_press(page, name)
    await page.mouse.click(box["x"] + 9, box["y"] + 9, click_count=2)
    assert (await ann.result(first))["status"] == status
    await page.goto("/approvals")
    await expect(page.get_by_role("article")).to_contain_text([second])

    await button(page, name).dblclick()
    await expect(page.get_by_role("main")).to_contain_text(
        re.compile("approved|denied", re.IGNORECASE)
    )
    assert (await ann.result(second))["status"] == status


async def test_no_other_button_leaves_one_under_the_pointer(front, page, ann):
    presses = {"Replay": None, "It did not": "It did not take effect…", "Discard": "Discard it"}
    for name, opener in presses.items():
        await die(front, ann, name[:2])
        await open_call(page, name[:2])
        if opener:
            await expect(button(page, name)).to_be_hidden()  # until its question is seen
            await page.get_by_text(opener).click()
        if name == "Discard":
            await page.get_by_label("Reason for discarding").fill("Paid by hand.")
        await press_and_find_nothing_to_press(page, name)
    await ann.submit("waits", order="waits", cents=6000, wait=0)
    await ann.reach("waits", "awaiting")
    await open_call(page, "waits")
    await expect(button(page, "Cancel the call")).to_be_hidden()
    await page.get_by_text("Cancel the call…").click()
    await press_and_find_nothing_to_press(page, "Cancel the call")
    for name in ("Pause", "Resume"):
        await page.goto("/")
        await press_and_find_nothing_to_press(page, name)


async def test_a_double_click_on_a_link_presses_nothing_on_the_next_page(front, page, ann):
    await ann.submit("doubt", order="doubt", cents=-1)
    await page.goto("/dead-letters/replay?key=order:doubt")
    # Time stands still on the next page, so that the second click is never late.
    browser = await page.context.new_cdp_session(page)
    await browser.send("Animation.enable")
    await browser.send("Animation.setPlaybackRate", {"playbackRate": 0})
    await page.get_by_role("link", name="Add those that may have applied").click()
    is_hit = """button => {
        const {x, y} = button.getBoundingClientRect();
        return document.elementFromPoint(x + 9, y + 9) === button;
    }"""
    assert not await button(page, "Replay 1").evaluate(is_hit)
    await browser.send("Animation.setPlaybackRate", {"playbackRate": 1})
    await button(page, "Replay 1").click(trial=True)


@pytest.mark.parametrize("name", ["Replay", "Replay with these"])
async def test_either_replay_button_runs_what_was_typed(front, page, ann, name):
    id = f"edit-{len(name)}"
    await die(front, ann, id, cents=5000)
    await open_call(page, id)
    await page.get_by_text("Edit the arguments").click()
    box = page.get_by_label("New arguments")
    for unusable in ("", " \n", "null", '""', "{", '{"order": "another", "cents": 50}'):
        await box.fill(unusable)
        async with page.expect_navigation():
            await button(page, name).press("Enter")
        await expect(page.get_by_role("alert")).to_be_visible()
        await expect(box).to_have_value(unusable)
    await box.fill(f'{{"order": "{id}", "cents": 50}}')
    if name == "Replay":
        await page.get_by_text("Edit the arguments").click()  # closed again
    await button(page, name).click()
    await expect(page.get_by_role("status")).to_contain_text("with new arguments")
    assert ((await ann.result(id))["status"], paid(front, id)) == ("ok", [50])


async def test_an_untouched_box_keeps_the_hidden_values(front, page, ann):
    await die(front, ann, "kept", card="4242 ö\u202e")
    await open_call(page, "kept")
    await press_and_find_nothing_to_press(page, "Replay")
    assert (await ann.result("kept"))["output"]["card"] == "4242 ö\u202e"


async def test_an_edit_keeps_the_hidden_values_and_shows_letters_as_letters(front, page, ann):
    front.till.down.add("Königstraße")
    await ann.submit("street", order="Königstraße", cents=7, card="4242-9")
    front.till.down.clear()
    await open_call(page, "street")
    await page.get_by_text("Edit the arguments").click()
    box = page.get_by_label("New arguments")
    shown = await box.input_value()
    assert "Königstraße" in shown
    await box.fill(shown.replace("7", "8"))
    await press_and_find_nothing_to_press(page, "Replay with these")
    assert (await ann.result("street"))["output"] == {"cents": 8, "card": "4242-9"}


async def test_no_button_ignores_a_typed_reason_or_output(front, page, ann):
    await ann.submit("asks", order="asks", cents=6000, wait=0)
    await ann.reach("asks", "awaiting")
    await open_call(page, "asks")
    reason = page.get_by_label("Reason for denying")
    await reason.press("Enter")  # which asks for one
    await reason.fill("Only 500.")
    await expect(button(page, "Approve")).to_be_hidden()
    await reason.press("Enter")
    assert (await ann.result("asks"))["error"]["message"].endswith("Only 500.")

    await die(front, ann, "typed")
    await open_call(page, "typed")
    await page.get_by_text("It took effect…").click()
    await page.get_by_label("Its output").fill('"paid"')
    for name in ("Replay", "It did not"):
        await expect(button(page, name)).to_be_hidden()
    await press_and_find_nothing_to_press(page, "It took effect")
    assert ((await ann.result("typed"))["output"], paid(front, "typed")) == ("paid", [])


@pytest.mark.parametrize(("mark", "cents"), [("overtaken", 2), ("redone", 1)])
async def test_a_letter_that_a_later_write_has_passed_needs_a_tick(front, page, ann, mark, cents):
    await die(front, ann, mark, cents=1)
    await ann.submit(f"{mark}-later", order=mark, cents=cents)
    await page.goto(f"/dead-letters?key=order:{mark}")
    await expect(page.locator(".badge.warn")).to_have_text(mark)
    await open_call(page, mark)
    await button(page, "Replay").click()
    await expect(page.get_by_role("alert")).to_contain_text(
        "“Run it though a later call came first”"
    )
    await page.get_by_label("Run it though a later call came first").check()
    await press_and_find_nothing_to_press(page, "Replay")
    assert ((await ann.result(mark))["status"], paid(front, mark)) == ("ok", [cents, 1])
