"""A KafkaBroker with three more kinds of subscriber."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from aiokafka import ConsumerRecord
from faststream import AckPolicy
from faststream.kafka import KafkaBroker, Topic

from ...contracts.messages import Call
from ...infra.errors import ToolrailError
from ...infra.kafka.names import Names
from ...infra.kafka.security import Security
from ...infra.settings import Settings
from .events import Events
from .handling import Handling, Middleware, check_publishers
from .link import Link
from .results import Results

F = TypeVar("F", bound=Callable[..., Any])

_READ_ALL: dict[str, Any] = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
_BREAK_ORDER = ("batch", "max_workers")


class Broker(KafkaBroker):
    """Its security is toolrail's settings, and so is its address unless that is given."""

    def __init__(
        self, kafka: str | None = None, *, namespace: str | None = None, **options: Any
    ) -> None:
        if options.keys() & {"security", "sasl_oauth_token_provider"}:
            raise ValueError("Set TOOLRAIL_KAFKA_SASL_MECHANISM and its kin, and not security=.")
        settings = Settings.load(kafka=kafka, namespace=namespace)
        security, servers = Security(settings), ["localhost"]
        with contextlib.suppress(ToolrailError):  # the test broker needs none, and `start` says it
            servers = settings.kafka_servers
        safe: dict[str, Any] = {
            "security": security.for_faststream,
            "sasl_oauth_token_provider": security.tokens,
            "acks": "all",
        }
        super().__init__(servers, **safe | options)
        self._names = Names(settings.namespace)
        self._handlings: dict[object, Handling] = {}  # by subscriber
        self._groups: set[tuple[str, str]] = set()
        self.add_middleware(partial(Middleware, self._handlings))
        self.sent_calls = self.publisher(
            self._names.calls("TOOLSET"),
            schema=Call,
            title="toolrail calls",
            description="Each call goes to the topic of its tool's toolset.",
        )
        self.set_aside = self.publisher(
            self._names.set_aside, title="set aside", description="Records that can't be read."
        )
        self._link = Link(settings, self.sent_calls, self.set_aside)

    def calls(
        self, *topics: str, group_id: str, event_id: str | None = None, **options: Any
    ) -> Callable[[F], Any]:
        """Subscribe a handler that returns the calls for its event: one, a list, or None.

        `event_id` is the field that names an event. Other options are those of `subscriber`.
        """
        if not topics:
            raise ValueError("Name the topics of the events.")
        subscribe = partial(self._subscribe, list(topics), group_id, options)
        return lambda handler: subscribe(handler, Events(self._link, handler, event_id))

    def results(
        self, *tools: str, toolset: str, group_id: str, **options: Any
    ) -> Callable[[F], Any]:
        """Subscribe a handler to the results of these tools, or of all, each key's in order."""
        return partial(self._follow, tools, toolset, group_id, options, only_dead=False)

    def dead_letters(
        self, *tools: str, toolset: str, group_id: str, **options: Any
    ) -> Callable[[F], Any]:
        """As `results`, but only those whose status is `dead`."""
        group = f"{group_id}.dead-letters"
        return partial(self._follow, tools, toolset, group, options, only_dead=True)

    async def start(self) -> None:
        for subscriber in self._handlings:
            check_publishers(subscriber)
        followed = [each for each in self._handlings.values() if isinstance(each, Results)]
        await self._link.open({each.toolset for each in followed})
        await asyncio.gather(*(each.check_tools() for each in followed))
        await super().start()

    async def stop(self, *exception: Any, **named: Any) -> None:
        try:
            await super().stop(*exception, **named)
        finally:
            await self._link.close()

    def _follow(
        self,
        tools: tuple[str, ...],
        toolset: str,
        group: str,
        options: dict[str, Any],
        handler: F,
        *,
        only_dead: bool,
    ) -> Any:
        results = Results(self._link, handler, tools, toolset, group, only_dead=only_dead)
        topic = Topic(self._names.feed(toolset), declare=False)
        return self._subscribe([topic], group, options, handler, results)

    def _subscribe(
        self, topics: list[Any], group: str, options: dict[str, Any], handler: F, how: Handling
    ) -> Any:
        if wrong := [name for name in _BREAK_ORDER if options.get(name)]:
            raise ValueError(f"{wrong[0]}= would break the order. Start more processes instead.")
        pairs = {(getattr(topic, "name", topic), group) for topic in topics}
        if shared := pairs & self._groups:
            raise ValueError(
                f"Two handlers of {min(shared)[0]} are in the group {group!r}, so each would miss "
                "what the other gets. Give each its own group_id."
            )
        self._groups |= pairs
        subscriber = self.subscriber(
            *topics,
            group_id=group,
            ack_policy=AckPolicy.NACK_ON_ERROR,
            no_reply=True,
            parser=_parse,
            **_READ_ALL | options,
        )
        self._handlings[subscriber] = how
        return subscriber(handler)


async def _parse(record: ConsumerRecord, parse: Callable[[ConsumerRecord], Awaitable[Any]]) -> Any:
    """FastStream's own parser fails for a header that is null, or not UTF-8."""
    headers = [
        (name, (value or b"").decode(errors="backslashreplace").encode())
        for name, value in record.headers
    ]
    message = await parse(dataclasses.replace(record, headers=headers))
    message.body = message.body.removeprefix(b"\xef\xbb\xbf")
    message.raw_message = record
    return message
