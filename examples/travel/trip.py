"""Book a trip, with the provider, a worker and the agent in one process."""

import argparse
import asyncio
import os

from planner import Planner
from provider import Provider, serving
from travel import travel

from toolrail.ops import Admin
from toolrail.producers import Agent, Client, Notice, Result, Run, ToolrailError
from toolrail.workers import Worker

REQUEST = "Book and pay for the cheapest flight and hotel in Lisbon on 1 May 2030."
TOOLS = "search_flights", "search_hotels", "book_trip", "pay_booking"  # and not the steps


async def main(model: str | None) -> None:
    async with Worker(travel), Client() as client, Admin() as admin:

        async def decide(notice: Notice) -> None:
            answer = await asyncio.to_thread(input, f"{notice.preview!r}? [y/N] ")
            await (admin.approve if answer.lower() in ("y", "yes") else admin.deny)(notice.id)

        agent = Agent(model=model or Planner(), client=client, tools=TOOLS, decide=decide)
        async for event in agent.stream(REQUEST, principal={"id": "u-1"}):
            match event:
                case Result():
                    print(event.tool, event.error.code if event.error else event.output)
                case Notice(kind="retrying"):
                    print(event.tool, "failed, and is tried again with the same idempotency key")
                case Run():
                    print(event.status, repr(event.reason or event.text))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", help="such as anthropic:NAME; a scripted one unless given")
options, provider = parser.parse_args(), Provider()
with serving(provider) as os.environ["TRAVEL_PROVIDER"]:
    try:
        asyncio.run(main(options.model))
    except ToolrailError as error:
        parser.exit(1, f"{error}\n")
print("searches overlapped:", provider.searches_overlapped)
print(f"reservations: {len(provider.bookings)}, given up: {len(provider.cancelled)}")
print(f"payment requests: {provider.payment_requests}, charges: {len(provider.charges)}")
