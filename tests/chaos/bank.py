"""Transfers between wallets, and their judge. It imports nothing from toolrail."""

from collections import Counter
from dataclasses import dataclass, field

WALLETS, OPENING_CENTS = 40, 1250
TOTAL = WALLETS * OPENING_CENTS
TOOLS = ("transfer", "audit")
AUDIT_SHARE = 0.03


@dataclass
class Books:
    balances: dict[int, int] = field(default_factory=dict)
    moves: list[tuple[str, int]] = field(default_factory=list)  # ids and fencing tokens
    in_order: list[str] = field(default_factory=list)  # ids, as one client sent them


def make_call(random, number):
    if random.random() < AUDIT_SHARE:
        arguments = {"wallets": random.sample(range(WALLETS), WALLETS)}
        return {"id": f"t{number}", "tool": "audit", "arguments": arguments}
    arguments = {"src": random.randrange(WALLETS), "dst": random.randrange(WALLETS), "n": number}
    arguments |= {"cents": random.randint(1, 99), "ms": random.choice([0, 0, 4, 20])}
    return {"id": f"t{number}", "tool": "transfer", "arguments": arguments}


async def open_wallets(fleet):
    await fleet.sql("CREATE TABLE {schema}.moves (id text, token bigint)")
    await fleet.sql("CREATE TABLE {schema}.wallets (id integer PRIMARY KEY, cents integer)")
    opening = f"SELECT generate_series(0, {WALLETS - 1}), {OPENING_CENTS}"
    await fleet.sql("INSERT INTO {schema}.wallets " + opening)


async def read_books(fleet, in_order):
    balances = dict(await fleet.sql("SELECT id, cents FROM {schema}.wallets"))
    return Books(balances, list(map(tuple, await fleet.sql("TABLE {schema}.moves"))), in_order)


def violations(books, calls, final, restores):
    """`calls` and their `final` results are by id."""
    if books.balances and (total := sum(books.balances.values())) != TOTAL:
        yield f"the wallets hold {total} in all, not {TOTAL}"
    expected = dict.fromkeys(books.balances, OPENING_CENTS)
    for id, _ in books.moves:
        arguments = calls[id]["arguments"]
        expected[arguments["src"]] -= arguments["cents"]
        expected[arguments["dst"]] += arguments["cents"]
    for wallet, cents in books.balances.items():
        if cents != expected[wallet]:
            yield f"wallet {wallet} holds {cents}, and its transfers make {expected[wallet]}"
    moved = Counter(id for id, _ in books.moves)
    for id in calls.keys() & final.keys():
        result = final[id]
        if calls[id]["tool"] == "transfer" and moved[id] != (result["applied"] == "yes"):
            yield f"{id}: applied is {result['applied']}, and it moved money {moved[id]} times"
        if calls[id]["tool"] == "audit" and result["status"] == "ok":
            total, began, ended = result["output"]
            if total != TOTAL and not any(r.began < ended and began < r.ended for r in restores):
                yield f"{id}: an audit saw a total of {total}"
    yield from _out_of_order(books, calls, final)


def _out_of_order(books, calls, final):
    """A replay joins the back, so only first revisions count."""
    tokens, last = dict(books.moves), {}
    for id in (each for each in books.in_order if each in tokens and each in final):
        if not final[id]["revision"]:
            for wallet in {calls[id]["arguments"][end] for end in ("src", "dst")}:
                if wallet in last and tokens[last[wallet]] > tokens[id]:
                    yield f"wallet {wallet}: reordered: {id} ran before {last[wallet]}"
                last[wallet] = id
