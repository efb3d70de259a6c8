"""Seven-step runs of the agent loop, which are interrupted and resumed while the faults go on."""

import asyncio
import contextlib

from pydantic_core import to_jsonable_python

from toolrail.producers import Agent, Budget, FolderStore, ToolCall, Turn

STEPS, CALLS_PER_RUN = 7, 200
TOOLS = ("add", "charge_in_thread", "push")


class Stubborn:
    """Makes each write in turn. Told not to send one again, it does so once all the same."""

    def __init__(self, random):
        self.plan = [
            ToolCall(
                random.choice(TOOLS),
                {
                    "key": f"cool-{random.randrange(300)}",
                    "ms": random.choice([0, 20, 150]),
                    "fault": random.choices(["", "busy", "raise"], [80, 5, 15])[0],
                    "times": 1,
                    "n": step,
                },
            )
            for step in range(STEPS)
        ]

    async def respond(self, conversation):
        made = [step.turn.calls[0].arguments["n"] for step in conversation.steps]
        if made and "Do not send it again" in conversation.steps[-1].answers[0].text:
            return Turn(calls=(self.plan[made[-1]],))
        step = len(set(made))
        return Turn(calls=(self.plan[step],)) if step < STEPS else Turn(text="All went well.")


async def play_runs(client, folder, random, load, wait):
    """Spread over the load. Gives each run as it ended."""
    store, budget = FolderStore(folder / "runs"), Budget(seconds=3600)

    async def play(first, model, lives):
        while load.sent <= first:
            await asyncio.sleep(0.05)
        agent = Agent(model=model, client=client, store=store, budget=budget, wait=wait)
        for seconds in lives:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(agent.run("Go.", run_id=f"run-{first}"), seconds)
        while "Kafka" in ((run := await agent.run("Go.", run_id=f"run-{first}")).reason or ""):
            await asyncio.sleep(0.2)
        return to_jsonable_python(run)

    return await asyncio.gather(
        *(
            play(first, Stubborn(random), [random.uniform(0, 0.4) for _ in range(3)])
            for first in range(0, len(load.calls), CALLS_PER_RUN)
        )
    )
