"""The FastStream service, which tells each customer what became of their order."""

import asyncio

from faststream import FastStream
from pydantic import BaseModel

from toolrail.producers.faststream import Broker, ToolResult

broker = Broker(logger=None)
app = FastStream(broker, logger=None)


class Shipment(BaseModel):
    order_id: int
    item: str


@broker.results("fulfil", toolset="orders", group_id="mailer")
async def mail(result: ToolResult[Shipment]):
    if not result.principal:  # a handler that raises is tried again, and holds up the rest
        return
    text = result.error.message if result.error else f"Your {result.output.item} is on its way."
    print(f"To {result.principal.id}: {text}", flush=True)


@app.after_startup
def say_so():
    print("ready", flush=True)


if __name__ == "__main__":
    asyncio.run(app.run())
