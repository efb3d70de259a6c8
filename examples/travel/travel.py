"""The travel tools. TRAVEL_PROVIDER is the provider's URL."""

import asyncio
import json
import os
from datetime import date
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from toolrail.tools import Context, ToolError, Toolset

PROVIDER_SECONDS = 2

travel = Toolset("travel", partitions=2)


def post(ctx: Context, path: str, **request: Any) -> Any:
    """Gives None for what is gone. A time-out raises, and the worker tries again."""
    address = urlsplit(os.environ["TRAVEL_PROVIDER"]).netloc
    connection = HTTPConnection(address, timeout=PROVIDER_SECONDS)
    try:
        headers = {"Idempotency-Key": ctx.idempotency_key}
        connection.request("POST", path, json.dumps(request, default=str), headers)
        return json.load(connection.getresponse())
    finally:
        connection.close()


@travel.read
def search_flights(ctx: Context, city: str, day: date) -> Any:
    """List the fares to a city that can be booked now, with their prices in cents.

    Args:
        city: Where to fly.
        day: The day of the flight.
    """
    return post(ctx, "/flights", city=city, day=day)


@travel.read
def search_hotels(ctx: Context, city: str, day: date) -> Any:
    """List the hotels that have a free room, with the price of the stay in cents.

    Args:
        city: Where to stay.
        day: The first night.
    """
    return post(ctx, "/rooms", city=city, day=day)


def reserve(ctx: Context, offer: str) -> Any:
    if booking := post(ctx, "/book", offer=offer):
        return booking
    raise ToolError("gone", f"{offer} is no longer offered. Search again.")


@travel.write(key="fare:{fare_id}", effect="idempotent")
def book_flight(ctx: Context, fare_id: str) -> Any:
    """Reserve a seat."""
    return reserve(ctx, fare_id)


@travel.write(key="hotel:{hotel_id}", effect="idempotent")
def book_hotel(ctx: Context, hotel_id: str) -> Any:
    """Reserve a room."""
    return reserve(ctx, hotel_id)


@travel.write(key="traveller:{principal.id}", effect="idempotent")
def book_car(ctx: Context) -> Any:
    """Reserve a car."""
    return reserve(ctx, "car")


@travel.write(key="traveller:{principal.id}", effect="idempotent")
def cancel_booking(ctx: Context, booking_id: str) -> None:
    """Give up one reservation."""
    post(ctx, "/cancel", booking_id=booking_id)


def cancellation(booking: dict[str, Any]) -> Any:
    return {"tool": "cancel_booking", "arguments": {"booking_id": booking["booking_id"]}}


@travel.workflow(
    key=["traveller:{principal.id}", "fare:{fare_id}", "hotel:{hotel_id}"],
    version=3,  # a tool's keys and its effect change only with its version
)
async def book_trip(ctx: Context, fare_id: str, hotel_id: str) -> Any:
    """Reserve a flight, a room and a car, or none. Charges nothing, and gives the total to pay.

    Args:
        fare_id: From search_flights.
        hotel_id: From search_hotels.
    """
    parts = await asyncio.gather(
        ctx.call("book_flight", {"fare_id": fare_id}, undo=cancellation),
        ctx.call("book_hotel", {"hotel_id": hotel_id}, undo=cancellation),
        ctx.call("book_car", undo=cancellation),
    )
    ids = sorted(part["booking_id"] for part in parts)
    return {"booking_id": "+".join(ids), "cents": sum(part["cents"] for part in parts)}


def describe(principal: Any, arguments: dict[str, Any], ctx: Context) -> str:
    return f"Charge ${arguments['cents'] / 100:.2f} for booking {arguments['booking_id']}"


@travel.write(
    key="traveller:{principal.id}",
    effect="idempotent",
    autonomy="confirm",
    preview=describe,
)
def pay_booking(ctx: Context, booking_id: str, cents: int) -> Any:
    """Charge the traveller's card for a reservation, once they have agreed.

    Args:
        booking_id: From book_trip.
        cents: The total that book_trip gave.
    """
    if receipt := post(ctx, "/pay", booking_id=booking_id, cents=cents):
        return receipt
    raise ToolError("no_booking", "No booking has that id and total. Use what book_trip gave.")
