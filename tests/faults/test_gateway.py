import asyncio

from tests.gateway.front import Front, problem
from tests.support.fleet import until


async def readiness(front):
    answer = await front.anyone.get("/readyz")
    assert (await front.anyone.get("/healthz")).status_code == 200
    return answer.status_code, answer.json()


async def ready(front):
    return (await readiness(front))[0] == 200


async def test_a_gateway_says_whether_a_call_may_have_been_sent(fleet, stack):
    front = Front(fleet)
    await fleet.serve(front.till.toolset)
    ann = await (await front.open()).key("submit")
    await asyncio.to_thread(stack.kafka.stop)
    try:
        sending = asyncio.create_task(ann.submit("1", order="A"))
        late = await Front(fleet).open()
        never = await late.holding(ann.token).submit("2", order="B")
        assert (problem(never)[0], never.json()["may_have_been_sent"]) == (503, False)
        assert await readiness(front) == (503, {"kafka": False, "ledger": True})
        doubt = await sending
        assert (problem(doubt)[0], doubt.json()["may_have_been_sent"]) == (503, True)
    finally:
        await asyncio.to_thread(stack.up)
    for each in (front, late):
        await until(lambda each=each: ready(each))
        assert (await each.holding(ann.token).submit("1", order="A")).json()["status"] == "ok"
    assert front.till.paid == [("A", 1)]


async def test_a_gateway_starts_before_any_worker_and_outlasts_the_ledger(fleet):
    proxy = await fleet.proxy()
    front = await Front(fleet).open(postgres=proxy.url)
    ann = await front.key("submit")
    assert (await ann.get("/v1/tools")).json() == {"tools": []}
    proxy.refusing = True
    proxy.cut()
    assert problem(await ann.get("/v1/tools")) == (503, "unavailable")
    assert await readiness(front) == (503, {"kafka": True, "ledger": False})
    proxy.resume()
    await until(lambda: ready(front))
    await fleet.serve(front.till.toolset)
    assert (await ann.submit("1", order="A")).json()["status"] == "ok"
