"""Wallets whose tools trust their keys, for the tests of calls with several."""

import asyncio
from collections import defaultdict

from toolrail.contracts.keys import partition_for
from toolrail.tools import Context, RetryPolicy, Toolset

PARTITIONS = 4
BOTH = ["{src}", "{dst}"]
# The first two are in the lower half of the partitions, and the others in the upper.
A, B, C, D = (
    next(name for n in range(99) if partition_for(name := f"{letter}{n}", PARTITIONS) == partition)
    for partition, letter in enumerate("abcd")
)


def wallets():
    """A call waits for its event in `gates`, and raises its error in `failing`, if it has one."""
    bank = Toolset("kit", partitions=PARTITIONS)
    bank.cents, bank.ran = defaultdict(lambda: 100), []
    bank.gates, bank.failing, bank.started = {}, {}, defaultdict(asyncio.Event)

    async def enter(ctx):
        bank.started[ctx.call_id].set()
        if gate := bank.gates.get(ctx.call_id):
            await gate.wait()
        if error := bank.failing.get(ctx.call_id):
            raise error
        bank.ran.append(ctx.call_id)

    async def transfer(ctx: Context, src: str, dst: str, cents: int = 1):
        await enter(ctx)
        for wallet, change in (src, -cents), (dst, cents):
            had = bank.cents[wallet]
            await asyncio.sleep(0)
            bank.cents[wallet] = had + change

    async def deposit(ctx: Context, src: str):
        await enter(ctx)
        bank.cents[src] += 1

    async def total(ctx: Context, wallets: list[str]):
        await enter(ctx)
        return sum(bank.cents[each] for each in wallets)

    once = {"retry": RetryPolicy(attempts=1)}
    bank.write(key=BOTH, **once)(transfer)
    bank.write(key=BOTH, name="transfer_in_turn", on_dead="hold", **once)(transfer)
    bank.write(key=BOTH, name="transfer_once", dedupe=600, **once)(transfer)
    bank.write(key=BOTH, name="transfer_if_approved", autonomy="confirm", **once)(transfer)
    bank.write(key="{src}", **once)(deposit)
    bank.read(key="{wallets.*}")(total)
    bank.read(key="{wallets.*}", name="cached_total", cache=600)(total)
    return bank


def transfer(id, src, dst, tool="transfer"):
    return {"id": id, "tool": tool, "arguments": {"src": src, "dst": dst}}


def deposit(id, wallet):
    return {"id": id, "tool": "deposit", "arguments": {"src": wallet}}


def total(id, *names, tool="total"):
    return {"id": id, "tool": tool, "arguments": {"wallets": names}}


async def send(fleet, call, *after):
    """As a backend with its own Kafka client does. Returns once the ledger has the call."""
    await publish(fleet, call, *after)
    known = "EXISTS (SELECT FROM {schema}.every_call WHERE id = $1)"
    await fleet.holds(known, call["id"].encode())


async def publish(fleet, call, *after):
    arguments = call["arguments"]
    key = arguments.get("src") or next(iter(arguments["wallets"]), "")
    record = call | {"v": 2, "after": after} if after else call
    await fleet.send("kit", record, partition=partition_for(key, PARTITIONS))


async def result_of(fleet, id, revision=0):
    where = lambda result: (result["id"], result["revision"]) == (id, revision)  # noqa: E731
    return (await fleet.read("results", 1, where=where))[0]


async def serve(fleet, bank, workers=2, **settings):
    await asyncio.gather(*(fleet.serve(bank, **settings) for _ in range(workers)))
    await fleet.shared_by(workers)
    return bank
