"""Sending records to the topics and partitions that exist."""

import logging

from ...contracts.keys import partition_for
from ...infra.kafka.connection import KAFKA_ERRORS, Connection
from ...infra.kafka.names import Names
from ...infra.kafka.sending import Record
from ...infra.kafka.topics import partition_counts

log = logging.getLogger("toolrail")


class Delivery:
    def __init__(self, kafka: Connection, names: Names) -> None:
        self._kafka = kafka
        self._names = names
        self._counts: dict[str, int] = {}
        self.is_failing = False

    async def send(self, records: list[Record]) -> list[Record]:
        """Give the records that Kafka has not acknowledged."""
        failures: list[tuple[Record, BaseException]]
        counts = self._counts
        try:
            if any(r.partition >= counts.get(r.topic, -1) for r in records):
                # Of them all, since another send that fails meanwhile forgets its topics.
                topics = {r.topic for r in records} | {self._names.results}
                counts = await partition_counts(self._kafka, topics)
                self._counts.update(counts)
        except KAFKA_ERRORS as error:
            failures = [(record, error) for record in records]
        else:
            sent = [(each, to) for each in records if (to := self._addressed(each, counts))]
            errors = await self._kafka.send(to for _, to in sent)
            failures = [(r, error) for (r, _), error in zip(sent, errors, strict=True) if error]
        if failures and not self.is_failing:
            record, cause = failures[0]
            log.warning("can't publish to %s, and will try again: %r", record.topic, cause)
        self.is_failing = bool(failures)
        for record, _ in failures:
            self._counts.pop(record.topic, None)
        return [record for record, _ in failures]

    def _addressed(self, record: Record, counts: dict[str, int]) -> Record | None:
        """A private topic or a partition that does not exist falls back to the shared, by id."""
        topic = record.topic
        if topic not in counts:
            if topic.startswith(self._names.notices):
                return None
            if self._names.is_private(topic):
                topic = self._names.results
        count = counts.get(topic, 1)
        if 0 <= record.partition < count:
            return record if topic is record.topic else record._replace(topic=topic)
        return record._replace(topic=topic, partition=partition_for(record.key.decode(), count))
