"""Reading a toolset's feed, which workers/publish/feed.py writes."""

import logging
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, NamedTuple

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from faststream.message import AckStatus
from pydantic import Field
from typing_extensions import TypeVar

from ...contracts.messages import Principal, Result
from ...infra.errors import ToolrailError
from .handling import Handle, Handling, Message, Unreadable
from .link import Link

log = logging.getLogger("toolrail")

COMMIT_EVERY = 200  # of the records that are for no handler

Output = TypeVar("Output", default=Any)


class ToolResult(Result, Generic[Output]):
    """A result with who asked. `ToolResult[Refund]` reads its output as a Refund."""

    output: Output | None = None
    principal: Principal | None = None
    sequence: int | None = Field(default=None, description="It grows within a partition.")


class _Place(NamedTuple):
    offset: int  # the next
    sequence: int  # the highest so far. The group's commits keep it as their metadata.


class Results(Handling):
    def __init__(
        self,
        link: Link,
        handler: Callable[..., Any],
        tools: Collection[str],
        toolset: str,
        group: str,
        *,
        only_dead: bool,
    ) -> None:
        super().__init__(link, handler)
        self.toolset, self._tools, self._group, self._only_dead = toolset, tools, group, only_dead
        self._places: dict[TopicPartition, _Place] = {}

    async def check_tools(self) -> None:
        """A slip in a name would leave the handler waiting in silence."""
        toolsets = await self._link.toolsets_by_tool()
        for tool in self._tools:
            if tool not in toolsets:
                log.warning("no worker offers %r yet, whose results are followed", tool)
            elif toolsets[tool] != self.toolset:
                raise ToolrailError(
                    f"{tool} is a tool of {toolsets[tool]!r}, not {self.toolset!r}."
                )

    async def handle(self, message: Message, call: Handle) -> None:
        record = message.raw_message
        if not self._link.is_open:  # the test broker has no offsets
            return await super().handle(message, call)
        partition = TopicPartition(record.topic, record.partition)
        place = self._places.get(partition)
        if not place or place.offset != record.offset:
            place = _Place(record.offset, await self._link.last_sequence(self._group, partition))
        self._places[partition], fields = place, await self._fields(message)
        sequence = fields.get("sequence")
        is_repeat = isinstance(sequence, int) and sequence <= place.sequence
        is_wanted = bool(message.body) and not is_repeat and self._wants(fields)
        if is_wanted:
            await super().handle(message, call)
        if message.committed is AckStatus.NACKED:
            return
        highest = sequence if isinstance(sequence, int) and not is_repeat else place.sequence
        place = self._places[partition] = _Place(record.offset + 1, highest)
        await self._commit(message, partition, place, is_due=is_wanted)

    async def _handle(self, message: Message, call: Handle) -> None:
        if not isinstance(fields := await self._decoded(message), Mapping):
            raise Unreadable("It is no result.")
        if self._wants(fields):
            await self._called(message, call)

    def _wants(self, fields: Mapping[str, Any]) -> bool:
        """Also what is no result, so that it is set aside."""
        is_its_tool = not self._tools or fields.get("tool") in self._tools
        return not fields or (
            is_its_tool and (fields.get("status") == "dead" or not self._only_dead)
        )

    async def _fields(self, message: Message) -> Mapping[str, Any]:
        try:
            fields = await self._decoded(message)
        except Unreadable:
            return {}
        return fields if isinstance(fields, Mapping) else {}

    async def _commit(
        self, message: Any, partition: TopicPartition, place: _Place, *, is_due: bool
    ) -> None:
        consumer, message.committed = message.consumer, AckStatus.ACKED  # its own has no metadata
        if partition not in consumer.assignment():
            return
        is_last = place.offset >= (consumer.highwater(partition) or 0)
        if is_due or is_last or place.offset % COMMIT_EVERY == 0:
            try:
                await consumer.commit({partition: (place.offset, str(place.sequence))})
            except KafkaError as error:
                log.warning("a result may be handled again, as its commit failed: %r", error)
