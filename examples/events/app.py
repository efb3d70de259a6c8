"""Refunds each returned parcel once, however often its event is delivered."""

import asyncio
import contextlib
import dataclasses
import os
import sqlite3
import sys

from faststream import AckPolicy, FastStream, Logger
from faststream.kafka import KafkaBroker
from pydantic import BaseModel, Field, ValidationError

from toolrail.producers import Call, Client, NotSent, Principal, Result

KAFKA = os.environ.get("TOOLRAIL_KAFKA") or sys.exit("Set TOOLRAIL_KAFKA: see `toolrail up`.")
NAMESPACE = os.environ.get("TOOLRAIL_NAMESPACE", "toolrail")
PREFIX = "return-"  # of the ids of this application's calls
PAUSE_SECONDS = 1  # before a record is read again, which FastStream would do at once

client = Client()
broker = KafkaBroker(KAFKA.split(","))
books = sqlite3.connect("returns.db", isolation_level=None)
books.executescript("""
    CREATE TABLE IF NOT EXISTS refunds (id TEXT PRIMARY KEY, revision INTEGER, outcome TEXT);
    CREATE TABLE IF NOT EXISTS set_aside (record BLOB UNIQUE, why TEXT);
""")


class ParcelReturned(BaseModel):
    event_id: str = Field(min_length=1)
    order_id: str
    customer_id: str
    cents: int


async def without_headers(record, parse):
    """FastStream skips a record that has a header which is null, or not UTF-8."""
    return await parse(dataclasses.replace(record, headers=()))


async def as_bytes(message):
    return message.body


def subscriber(topic):
    """By default FastStream starts at a topic's end, and commits before the handler has run."""
    return broker.subscriber(
        f"{NAMESPACE}.{topic}",
        group_id=f"{NAMESPACE}.refunder.{topic}",
        auto_offset_reset="earliest",
        ack_policy=AckPolicy.NACK_ON_ERROR,
        isolation_level="read_committed",
        no_reply=True,
        parser=without_headers,
        decoder=as_bytes,
    )


@contextlib.asynccontextmanager
async def pausing():
    try:
        yield
    except Exception:
        await asyncio.sleep(PAUSE_SECONDS)
        raise


@subscriber("returns")
async def on_return(body: bytes, logger: Logger):
    async with pausing():
        try:
            event = ParcelReturned.model_validate_json(body)
            call = Call(
                id=PREFIX + event.event_id,  # from the event, so that a second delivery is a resend
                tool="refund_order",
                arguments={"order_id": event.order_id, "cents": event.cents},
                principal=Principal(id=event.customer_id),
            )
        except ValidationError as error:  # reading it again would not help
            return set_aside(body, str(error), logger)
        try:
            await client.submit_many([call])  # Kafka has it before the event is committed
        except NotSent as refusal:
            if refusal.result.error.code == "unknown_tool":  # so the event is read again
                raise RuntimeError("No worker offers refund_order yet.") from refusal
            set_aside(body, str(refusal), logger)


@subscriber("results")
async def on_result(body: bytes, logger: Logger):
    async with pausing():
        try:
            result = Result.model_validate_json(body)
        except ValidationError as error:
            return set_aside(body, str(error), logger)
        if result.tool == "refund_order" and result.id.startswith(PREFIX):
            keep(result, logger)


def keep(result, logger):
    """A result can come twice, and a replay brings a higher revision."""
    if result.status == "rejected":  # another event has this id, and its outcome stands
        return set_aside(result.id.encode(), result.error.message, logger)
    books.execute(
        """INSERT INTO refunds VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE
        SET revision = excluded.revision, outcome = excluded.outcome
        WHERE excluded.revision > revision""",
        (result.id, result.revision, result.error.code if result.error else "paid"),
    )


def set_aside(record, why, logger):
    logger.warning("set aside: %s", why)
    books.execute("INSERT OR IGNORE INTO set_aside VALUES (?, ?)", (record, why))


@contextlib.asynccontextmanager
async def lifespan():
    async with client:
        yield


if __name__ == "__main__":
    asyncio.run(FastStream(broker, lifespan=lifespan).run())
