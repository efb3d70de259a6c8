"""A scripted stand-in for a model, which acts on what the tools tell it."""

import json

from toolrail.producers import Conversation, ToolCall, Turn

WHERE = {"city": "Lisbon", "day": "2030-05-01"}


class Planner:
    async def respond(self, conversation: Conversation) -> Turn:
        latest = {
            call.tool: answer
            for step in conversation.steps
            for call, answer in zip(step.turn.calls, step.answers, strict=True)
        }
        if not latest:
            return Turn(calls=(ToolCall("search_flights", WHERE), ToolCall("search_hotels", WHERE)))
        tool = conversation.steps[-1].turn.calls[0].tool
        if latest[tool].text.startswith("Error (gone)"):
            return Turn(text="That fare has gone.", calls=(ToolCall("search_flights", WHERE),))
        if latest[tool].is_error:
            return Turn(text="The trip is not paid for.")
        if tool == "book_trip":
            return Turn(calls=(ToolCall("pay_booking", latest[tool].text),))
        if tool == "pay_booking":
            return Turn(text=f"Booked. Your receipt is {json.loads(latest[tool].text)['receipt']}.")
        fare, hotel = (
            min(json.loads(latest[search].text), key=lambda offer: offer["cents"])
            for search in ("search_flights", "search_hotels")
        )
        choice = {"fare_id": fare["fare_id"], "hotel_id": hotel["hotel_id"]}
        return Turn(calls=(ToolCall("book_trip", choice),))
