"""Running the agent, resending its refund and replaying its dead letters, all on record."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Literal

import asyncpg

from ...producers import (
    Agent,
    Client,
    Conversation,
    MemoryStore,
    Model,
    Result,
    Run,
    ToolCall,
    Turn,
)
from ...producers.agent.run import call_id
from .. import Admin
from .logbook import Attempt
from .script import CUSTOMER, INSTRUCTIONS, PROMPT
from .stage import Stage

RUN_ID = "demo"
WAIT_SECONDS = 60  # for one result, which takes under a second


@dataclass(frozen=True, kw_only=True)
class Send:
    """One send of a call, with the attempts that followed it. Times count from the first send."""

    by: Literal["model", "resend", "replay"]
    call: ToolCall
    at: float
    result: Result
    attempts: list[Attempt] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Story:
    run: Run
    sends: list[Send]
    dead_letters: list[str]  # their ids, before the replay
    refunds_cents: list[int]  # the rows of the shop's tables at the end
    messages: int


class _Witness:
    """Notes each call that a model makes, and when."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.calls: dict[str, tuple[ToolCall, float]] = {}

    async def respond(self, conversation: Conversation) -> Turn:
        turn = await self._model.respond(conversation)
        for position, call in enumerate(turn.calls, 1):
            id = call_id(RUN_ID, len(conversation.steps) + 1, position)
            self.calls[id] = call, time.monotonic()
        return turn


async def play(stage: Stage, model: Model) -> Story:
    witness = _Witness(model)
    async with (
        Client(kafka=stage.kafka, namespace=stage.namespace) as client,
        Admin(kafka=stage.kafka, postgres=stage.postgres, namespace=stage.namespace) as admin,
    ):
        agent = Agent(model=witness, client=client, instructions=INSTRUCTIONS, store=MemoryStore())
        run = await agent.run(PROMPT, principal=CUSTOMER, run_id=RUN_ID)
        made = []
        for result in run.results:
            call, at = witness.calls[result.id]
            made.append(Send(by="model", call=call, at=at, result=result))
        sends = list(made)
        for send in made:
            if send.result.tool == "refund_order" and send.result.status == "ok":
                at = time.monotonic()
                sends.append(replace(send, by="resend", at=at, result=await _again(client, send)))
        dead_letters = [letter.id async for letter in admin.dead_letters(tool="notify_customer")]
        stage.logbook.mail_is_mended.touch()
        at = time.monotonic()
        await admin.replay(tool="notify_customer")
        for send in made:
            if send.result.id in dead_letters:
                sends.append(replace(send, by="replay", at=at, result=await _again(client, send)))
    db = await asyncpg.connect(stage.postgres, command_timeout=WAIT_SECONDS)
    try:
        refunds = await db.fetch(f"SELECT cents FROM {stage.namespace}.shop_refunds ORDER BY id")
        messages = await db.fetchval(f"SELECT count(*) FROM {stage.namespace}.shop_messages")
    finally:
        await db.close()
    return Story(
        run=run,
        sends=_with_attempts(sends, stage.logbook.attempts()),
        dead_letters=dead_letters,
        refunds_cents=[row["cents"] for row in refunds],
        messages=messages,
    )


async def _again(client: Client, send: Send) -> Result:
    call, id = send.call, send.result.id
    return await client.call(
        call.tool, call.arguments, id=id, principal=CUSTOMER, wait=WAIT_SECONDS
    )


def _with_attempts(sends: list[Send], attempts: list[Attempt]) -> list[Send]:
    """Give each attempt to the last send of its call before it."""
    origin = min((send.at for send in sends), default=0)
    timed = []
    for index, send in enumerate(sends):
        id = send.result.id
        until = min((s.at for s in sends[index + 1 :] if s.result.id == id), default=math.inf)
        own = [
            replace(each, start=each.start - origin, end=each.end - origin)
            for each in attempts
            if each.call_id == id and send.at <= each.start < until
        ]
        timed.append(replace(send, at=send.at - origin, attempts=own))
    return timed
