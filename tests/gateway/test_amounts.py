"""An amount keeps every digit, by whichever door it comes and wherever it is shown."""

import html
import re
from decimal import Decimal

from tests.gateway.front import Front
from tests.gateway.test_console import logged_in
from tests.support.fleet import until
from toolrail.tools import RetryPolicy, TryAgain

LONG, OTHER = "12345678901234567.89", "12345678901234567.88"


def call(id, amount=LONG):
    arguments = f'{{"account": "{id}", "amount": {amount}}}'
    return f'{{"id": "{id}", "tool": "pay", "arguments": {arguments}}}'


async def test_every_door_and_view_keeps_every_digit(fleet, tools):
    paid, down = {}, {"edit", "console"}

    @tools.write(key="{account}", retry=RetryPolicy(attempts=1))
    async def pay(account: str, amount: Decimal) -> None:
        """Pay."""
        if account in down:
            raise TryAgain("down")
        paid[account] = str(amount)

    await fleet.serve(tools)
    front = await Front(fleet).open()
    ann = await front.key("submit", "operate")

    async def post(path, body):
        return (await ann.post(path, content=body)).raise_for_status().json()

    await fleet.send("kit", call("record").encode())
    assert (await fleet.cli("submit", "-", stdin=call("file").encode())).code == 0
    await post("/v1/calls?wait=60", call("body"))
    resent = await post("/v1/calls?wait=60", call("body", OTHER))
    assert resent["error"]["code"] == "id_conflict"
    await post("/v1/calls/batch?wait=60", f'{{"calls": [{call("edit")}, {call("console")}]}}')
    down.clear()

    browser = await logged_in(front, ann)
    page = (await browser.get("/call?toolset=kit&id=console")).text
    views = ("/v1/dead-letters", "/v1/calls/kit/edit/story", "/v1/stats")
    shown = [page, *[(await ann.get(path)).text for path in views]]
    shown += [(await fleet.cli("dlq", "show", "edit", *flags)).out for flags in ([], ["--json"])]
    assert [LONG in each for each in shown] == [True] * 6

    box = html.unescape(re.search(r'name="arguments".*?>(.*?)</textarea>', page, re.DOTALL)[1])
    form = {"csrf": browser.csrf, "arguments": box.replace(LONG, OTHER)}
    await browser.post("/call/replay?toolset=kit&id=console&revision=0", data=form)
    edit = f'{{"arguments": {{"account": "edit", "amount": {OTHER}}}}}'
    await post("/v1/dead-letters/kit/edit/replay", edit)
    await until(lambda: len(paid) == 5)
    assert paid == {"record": LONG, "file": LONG, "body": LONG, "edit": OTHER, "console": OTHER}
