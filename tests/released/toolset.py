"""The tools and the model behind the stored data. A change to a key or a schema outdates it.

Every effect is a row of the table `effects`, so the stored database says what had happened.
"""

import asyncio
import os

from toolrail.producers import ToolCall, Turn
from toolrail.tools import Context, Limit, RetryPolicy, ToolError, Toolset, TryAgain

# Set only while the data is written. By the time that it is opened, the trouble is over.
TROUBLED = "BANK_TROUBLED"
# The killed worker's attempts keep their keys for as long as their time-out, so it is short later.
TIMEOUT = 600 if TROUBLED in os.environ else 10


async def lifespan(pool):
    await pool.execute(
        """CREATE TABLE IF NOT EXISTS effects (
            number serial, account text, call_id text, token bigint, idempotency_key text UNIQUE)"""
    )
    yield


bank = Toolset("bank", lifespan=lifespan, partitions=2)
KEY = "account:{account}"
ONCE = RetryPolicy(attempts=1)


async def suffer(trouble, *kinds):
    if trouble not in kinds or TROUBLED not in os.environ:
        return
    if trouble == "hang":
        await asyncio.Event().wait()
    if trouble == "crash":
        raise RuntimeError("The line went dead.")
    raise TryAgain("The provider is down.", after=3600)


async def change(ctx, account, trouble, idempotency_key=None):
    if trouble == "refuse":
        raise ToolError("frozen", "The account is frozen.", details={"account": account})
    await suffer(trouble, "down")
    await ctx.db.execute(
        """INSERT INTO effects (account, call_id, token, idempotency_key) VALUES ($1, $2, $3, $4)
        ON CONFLICT DO NOTHING""",
        *(account, ctx.call_id, ctx.fencing_token, idempotency_key),
    )
    await suffer(trouble, "hang", "crash")
    return {"changed": account}


@bank.read(key=KEY, timeout=TIMEOUT)
async def balance(ctx: Context, account: str, trouble: str = "") -> int:
    """Count an account's changes."""
    await suffer(trouble, "hang")
    return await ctx.db.fetchval("SELECT count(*) FROM effects WHERE account = $1", account)


@bank.write(key=KEY, effect="transactional", timeout=TIMEOUT, retry=ONCE)
async def deposit(ctx: Context, account: str, trouble: str = ""):
    """Pay in."""
    return await change(ctx, account, trouble)


@bank.write(
    key=KEY,
    effect="idempotent",
    timeout=TIMEOUT,
    retry=ONCE,
    limits=[Limit("cards", concurrency=1)],
)
async def charge(ctx: Context, account: str, trouble: str = ""):
    """Charge a card, at a provider that ignores repeats."""
    return await change(ctx, account, trouble, ctx.idempotency_key)


@bank.write(key=KEY, timeout=TIMEOUT)
async def wire(ctx: Context, account: str, trouble: str = ""):
    """Send money, at a provider that repeats whatever it is told."""
    return await change(ctx, account, trouble)


@bank.write(key=KEY, on_dead="hold", retry=ONCE)
async def settle(ctx: Context, account: str, trouble: str = ""):
    """Make a change that later ones must not overtake."""
    return await change(ctx, account, trouble)


@bank.write(key=KEY, autonomy="confirm", sensitive=["pin"])
async def close(ctx: Context, account: str, pin: str = ""):
    """Close an account, if someone agrees."""
    return await change(ctx, account, "")


@bank.write(key=KEY, dedupe=86_400)
async def greet(ctx: Context, account: str):
    """Send a letter, at most once a day."""
    return await change(ctx, account, "")


@bank.write(key=KEY, limits=[Limit("audits", rate="1/day")])
async def audit(ctx: Context, account: str):
    """Order an audit."""
    return await change(ctx, account, "")


@bank.write(key=KEY)
async def rename(ctx: Context, account: str):
    """Rename an account. An operator has paused this."""
    return await change(ctx, account, "")


class Clerk:
    """A model that calls its tools one after another, on one account."""

    def __init__(self, account, *tools):
        self.account, self.tools, self.asked = account, tools, []

    async def respond(self, conversation):
        self.asked.append(number := len(conversation.steps))
        if number == len(self.tools):
            return Turn(text="Done.")
        return Turn(calls=(ToolCall(self.tools[number], {"account": self.account}),))
