"""Looking topics up and creating them."""

import asyncio
import logging
from collections.abc import Iterable
from typing import Any

from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidRequestError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.protocol.metadata import MetadataRequest

from ..errors import ToolrailError
from .connection import SEND_SECONDS, Connection
from .names import Names

log = logging.getLogger("toolrail")

# A client reads one results partition, so this many clients can read only their own results.
REPLY_PARTITIONS = 12
SAFE_REPLICAS = 3  # one may be down, and two still hold each record

# Whatever the broker's default: compaction would drop a record for a later one with its key.
_BY_AGE = {"cleanup.policy": "delete"}
_COMPACTED = {"cleanup.policy": "compact", "segment.ms": str(3_600_000)}
# Managed services keep these to themselves. No other setting is ever left out.
_OPTIONAL = ("segment.ms", "min.insync.replicas")
_REFUSALS = (PolicyViolationError.errno, InvalidConfigurationError.errno, InvalidRequestError.errno)


async def all_topics(kafka: Connection) -> dict[str, list[dict[str, Any]]]:
    """The partitions of each topic that this user can see. Slow on a large cluster."""
    topics = (await kafka.ask(MetadataRequest(None))).to_object()["topics"]
    return {each["topic"]: each["partitions"] for each in topics if each["partitions"]}


async def look_up(kafka: Connection, topics: Iterable[str]) -> tuple[dict[str, int], list[str]]:
    """The partition count of each topic that exists, and the topics that an ACL hides."""
    request = MetadataRequest(sorted(set(topics)), allow_auto_topic_creation=False)
    answers = sorted((await kafka.ask(request)).topics, key=lambda each: each[1])
    hidden = [name for code, name, *_ in answers if code == TopicAuthorizationFailedError.errno]
    return {name: len(parts) for _, name, *_, parts in answers if parts}, hidden


async def partition_counts(kafka: Connection, topics: Iterable[str]) -> dict[str, int]:
    """The partition count of each topic that exists."""
    counts, hidden = await look_up(kafka, topics)
    if not counts:
        _refuse(hidden)
    return counts


async def check_visible(kafka: Connection, topics: Iterable[str]) -> None:
    """Raise if an ACL hides any of these topics, which then only seems to be missing."""
    _refuse((await look_up(kafka, topics))[1])


def _refuse(hidden: list[str]) -> None:
    if hidden:
        raise TopicAuthorizationFailedError(f"no ACL for {', '.join(hidden)}")


def shared_topics(names: Names) -> list[NewTopic]:
    """The topics that belong to no toolset."""
    return [
        _topic(names.results, REPLY_PARTITIONS, _BY_AGE),
        _topic(names.notices, REPLY_PARTITIONS, _BY_AGE | {"retention.ms": str(86_400_000)}),
        _topic(names.dead_letters, 1, _BY_AGE),
        _topic(names.catalog, 1, _COMPACTED),
    ]


def toolset_topics(
    names: Names, toolset: str, partitions: int, retention_seconds: float
) -> list[NewTopic]:
    """The topics that a toolset's workers need."""
    configs = {
        "retention.ms": str(int(retention_seconds * 1000)),
        # A producer's clock must not decide whether a record is older than the memory of ids.
        "message.timestamp.type": "LogAppendTime",
        # Whatever the broker's defaults, only age removes a call.
        "cleanup.policy": "delete",
        "retention.bytes": "-1",
    }
    marks = _topic(names.marks(toolset), 1, _COMPACTED)
    return [_topic(names.calls(toolset), partitions, configs), marks, *shared_topics(names)]


def follower_topics(names: Names, toolsets: Iterable[str]) -> list[NewTopic]:
    """Those of a FastStream application: for the records that it can't read, and the feeds."""
    # Only one partition can keep the order of every key of a call that has several.
    feeds = [_topic(names.feed(each), 1, _BY_AGE) for each in toolsets]
    return [_topic(names.set_aside, 1, _BY_AGE | {"retention.ms": str(30 * 86_400_000)}), *feeds]


def replicate(topics: Iterable[NewTopic], copies: int) -> None:
    """Ask for so many copies, of which two must confirm a record if that leaves one to spare."""
    for topic in topics:
        topic.replication_factor = copies
        topic.topic_configs["min.insync.replicas"] = "2" if copies > 2 else "1"


def _topic(name: str, partitions: int, configs: dict[str, str]) -> NewTopic:
    topic = NewTopic(name, partitions, 1, topic_configs=dict(configs))
    topic.replication_factor = -1  # until `replicate` says
    return topic


async def ensure_topics(
    kafka: Connection, topics: list[NewTopic], *, create: bool
) -> dict[str, int]:
    """Create the topics that are missing, and give the partition counts of all."""
    counts = await partition_counts(kafka, (topic.name for topic in topics))
    missing = [topic for topic in topics if topic.name not in counts]
    if missing and not create:
        await check_visible(kafka, (topic.name for topic in missing))
        listed = ", ".join(topic.name for topic in missing)
        raise ToolrailError(
            f"These topics are missing, and creating is turned off: {listed}. "
            "Run `toolrail provision MODULE:TOOLSET`."
        )
    if missing:
        brokers = len((await kafka.ask(MetadataRequest([]))).brokers)
        replicate((t for t in missing if t.replication_factor < 0), min(brokers, SAFE_REPLICAS))
        await _create(kafka, missing)
    async with asyncio.timeout(SEND_SECONDS):
        while len(counts) < len(topics):  # brokers learn of a new topic a moment later
            await asyncio.sleep(0.02)
            counts = await partition_counts(kafka, (topic.name for topic in topics))
    return counts


async def _create(kafka: Connection, topics: list[NewTopic]) -> None:
    refused = []
    by_name = {topic.name: topic for topic in topics}
    for name, code, *reason in (await kafka.admin.create_topics(topics)).topic_errors:
        configs = by_name[name].topic_configs
        optional = next((each for each in _OPTIONAL if each in configs), None)
        if code == TopicAuthorizationFailedError.errno:
            raise ToolrailError(
                f"Kafka's ACLs don't let this user create the topic {name}. Run "
                "`toolrail provision MODULE:TOOLSET` as one that has Create and Describe."
            )
        if code in _REFUSALS and optional:
            log.warning("%s is tried without %s, since Kafka says: %s", name, optional, reason[0])
            del configs[optional]
            refused.append(by_name[name])
        elif code not in (0, TopicAlreadyExistsError.errno):
            raise ToolrailError(f"Can't create topic {name}: {reason[0] or for_code(code)()}")
    if refused:
        await _create(kafka, refused)


async def add_partitions(kafka: Connection, topic: str, count: int) -> None:
    """Raise a topic's partition count to at least `count`."""
    async with asyncio.timeout(SEND_SECONDS):
        if (await partition_counts(kafka, [topic])).get(topic, 0) < count:
            await kafka.admin.create_partitions({topic: NewPartitions(count)})
        while (await partition_counts(kafka, [topic])).get(topic, 0) < count:
            await asyncio.sleep(0.02)


async def retentions(kafka: Connection, namespace: str) -> dict[str, float | None]:
    """The seconds within which each topic with calls or results drops a record, if it ever does."""
    names = [name for name in await all_topics(kafka) if name.startswith(f"{namespace}.")]
    found: dict[str, float | None] = dict.fromkeys(sorted(names))
    asked = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    for response in await kafka.admin.describe_configs(asked) if asked else ():
        for _, _, _, name, entries in response.resources:
            configs = {entry[0]: entry[1] for entry in entries}
            if configs.get("cleanup.policy") == "compact":  # the catalog, and the marks
                del found[name]
            elif (ms := int(configs.get("retention.ms") or -1)) >= 0:
                # It counts from a segment's last record. Some services don't tell a segment's age.
                found[name] = (ms + int(configs.get("segment.ms") or 7 * 86_400_000)) / 1000
    return found


async def delete_namespace(kafka: Connection, namespace: str) -> None:
    async with asyncio.timeout(SEND_SECONDS):
        topics = await all_topics(kafka)
        if mine := [topic for topic in topics if topic.startswith(f"{namespace}.")]:
            await kafka.admin.delete_topics(mine)
