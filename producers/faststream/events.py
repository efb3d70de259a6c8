"""From an event to its calls, whose ids make a second delivery a resend."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...contracts.bounds import MAX_ID_CHARS
from ...contracts.messages import Call
from ..outgoing import make_call
from ..pending import NotSent
from .handling import Handle, Handling, Message, Unreadable
from .link import Link


class Events(Handling):
    def __init__(self, link: Link, handler: Callable[..., Any], id_field: str | None) -> None:
        super().__init__(link, handler)
        self._id_field = id_field

    async def _handle(self, message: Message, call: Handle) -> None:
        event = self._id_of(message, await self._decoded(message))
        returned = await self._called(message, call)
        given = [returned] if isinstance(returned, Mapping | Call) else list(returned or ())
        if not all(isinstance(each, Mapping | Call) for each in given):
            raise TypeError('A handler returns calls like {"tool": ..., "arguments": ...}.')
        try:
            calls = list(self._calls(given, f"{message.raw_message.topic}:{event}"))
        except (ValueError, TypeError) as error:
            raise Unreadable(f"Its call is not valid: {error}.") from None
        try:
            await self._link.send(calls)
        except NotSent as refusal:
            if (cause := refusal.result.error) and cause.code == "invalid_arguments":
                raise Unreadable(cause.message) from None
            raise  # its tool may be deployed soon

    def _id_of(self, message: Message, body: Any) -> str:
        field, record = self._id_field or "event_id", message.raw_message
        id = body.get(field) if isinstance(body, Mapping) else getattr(body, field, None)
        if id is not None or self._id_field:
            if type(id) not in (str, int) or id == "":
                raise Unreadable(f"Its {field} is not a string or a whole number.")
            return str(id)
        if id := message.headers.get("ce_id"):  # a CloudEvent's is unique only for its source
            return f"{message.headers.get('ce_source', '')}:{id}"
        # The time tells apart the records of a topic that was made anew.
        return f"@{record.partition}-{record.offset}-{record.timestamp}"

    def _calls(self, given: Any, event: str) -> Iterator[Call]:
        counts = Counter[str]()
        for each in given:
            if isinstance(each, Call) or each.get("id") is not None:
                yield each if isinstance(each, Call) else make_call(each)
                continue
            counts[tool := str(each.get("tool"))] += 1
            id = f"{self._handler.__name__}:{event}:{tool}:{counts[tool]}"
            if len(id) > MAX_ID_CHARS:
                id = hashlib.sha256(id.encode(errors="surrogatepass")).hexdigest()
            yield make_call({**each, "id": id})
