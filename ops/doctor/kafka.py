"""The checks of Kafka."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import DescribeConfigsRequest

from ...infra.errors import ToolrailError
from ...infra.kafka.connection import Connection
from ...infra.kafka.names import Names
from ...infra.kafka.topics import SAFE_REPLICAS, all_topics, check_visible, shared_topics
from ...infra.settings import WorkerSettings
from .finding import Finding

SAFE_IN_SYNC = 2
_OF_CALLS = ("cleanup.policy", "retention.ms", "message.timestamp.type", "retention.bytes")


@dataclass
class Topic:
    name: str
    replicas: int  # of the partition that has the fewest
    in_sync: int
    configs: dict[str, str]  # empty if this user may not read them


async def check_kafka(settings: WorkerSettings, toolsets: set[str]) -> AsyncIterator[Finding]:
    """`toolsets` are those that the ledger knows, whose topics must exist."""
    names = Names(settings.namespace)
    wanted = {topic.name for topic in shared_topics(names)}
    wanted |= {*map(names.calls, toolsets), *map(names.marks, toolsets)}
    try:
        async with Connection(settings) as kafka:
            means = ["TLS" if kafka.security.tls else "no TLS", kafka.security.mechanism]
            yield Finding("ok", "kafka", f"{kafka.address}, {', '.join(filter(None, means))}")
            with kafka.explained():
                topics = await _describe(kafka, names)
                if missing := sorted(wanted - {topic.name for topic in topics}):
                    await check_visible(kafka, missing)
    except (ToolrailError, TimeoutError) as error:
        yield Finding("failed", "kafka", str(error) or "Kafka did not answer in time.")
        return
    if missing:
        fix = "Run `toolrail provision MODULE:TOOLSET`."
        yield Finding("failed", "topics", f"missing: {', '.join(missing)}", fix)
    else:
        yield Finding("ok", "topics", f"{len(topics)} in namespace {names.namespace}")
    if unread := [topic.name for topic in topics if not topic.configs]:
        message = f"the settings of these were not checked: {', '.join(unread)}"
        yield Finding("warning", "topics", message, "Give this user the ACL DescribeConfigs.")
    for topic in topics:
        if topic.configs:
            for finding in _retention(topic, names, settings):
                yield finding
    for finding in _replication(topics):
        yield finding


async def _describe(kafka: Connection, names: Names) -> list[Topic]:
    described = {
        name: partitions
        for name, partitions in (await all_topics(kafka)).items()
        if name.startswith(f"{names.namespace}.")
    }
    resources = [(ConfigResourceType.TOPIC, name, None) for name in described]
    answers = (await kafka.ask(DescribeConfigsRequest(resources))).resources if resources else []
    configs = {name: {entry[0]: entry[1] for entry in entries} for *_, name, entries in answers}
    return [
        Topic(
            name,
            min(len(each["replicas"]) for each in partitions),
            min(len(each["isr"]) for each in partitions),
            configs.get(name, {}),
        )
        for name, partitions in sorted(described.items())
    ]


def _retention(topic: Topic, names: Names, settings: WorkerSettings) -> Iterator[Finding]:
    def wrong(config: str, value: object, harm: str, otherwise: str = "") -> Finding:
        message = f"{topic.name} has {config}={topic.configs[config]}, so {harm}"
        return Finding("failed", "retention", message, _set(config, value) + otherwise)

    is_calls = topic.name.endswith(".calls")
    needed = _OF_CALLS if is_calls else _OF_CALLS[:1]
    if hidden := [name for name in needed if not topic.configs.get(name)]:
        message = f"Kafka does not tell these settings of {topic.name}: {', '.join(hidden)}"
        yield Finding("warning", "retention", message, "Check them in your service's own console.")
        return
    policy = topic.configs["cleanup.policy"]
    if topic.name == names.catalog:
        if policy != "compact":
            yield wrong("cleanup.policy", "compact", "tools can drop out of the catalog")
    elif topic.name.endswith(".marks"):
        if policy != "compact":
            yield wrong("cleanup.policy", "compact", "a restore of the ledger can go unnoticed")
    elif "compact" in policy:
        yield wrong("cleanup.policy", "delete", "a record can erase an unread one with its key")
    if not is_calls:
        return
    seconds, memory = int(topic.configs["retention.ms"]) / 1000, settings.id_memory_seconds
    if 0 <= seconds < memory:
        message = f"{topic.name} keeps calls for {_days(seconds)}, and ids last {_days(memory)}"
        yield Finding("ok", "retention", message)
    else:
        harm = f"a record can outlive the memory of its id ({_days(memory)})"
        otherwise = " Or raise TOOLRAIL_ID_MEMORY_SECONDS." if seconds > 0 else ""
        yield wrong("retention.ms", int(settings.retention_seconds * 1000), harm, otherwise)
    if topic.configs["message.timestamp.type"] != "LogAppendTime":
        yield wrong("message.timestamp.type", "LogAppendTime", "senders' clocks set a call's age")
    if topic.configs["retention.bytes"] != "-1":
        yield wrong("retention.bytes", -1, "a backlog can push out calls that nobody has read")


def _replication(topics: list[Topic]) -> Iterator[Finding]:
    def needed(topic: Topic) -> int:
        return int(topic.configs.get("min.insync.replicas") or 0)

    risks = {
        (
            f"fewer than {SAFE_REPLICAS} replicas, so losing a broker can lose or stop calls",
            f"With {SAFE_REPLICAS} brokers or more, add replicas by kafka-reassign-partitions.sh.",
        ): [t for t in topics if t.replicas < SAFE_REPLICAS],
        (
            "min.insync.replicas=1, so a record may be acknowledged with one copy",
            _set("min.insync.replicas", SAFE_IN_SYNC),
        ): [t for t in topics if t.replicas > 1 and needed(t) == 1],
        (
            "min.insync.replicas leaves no replica to spare, so a broker's restart stops calls",
            "Keep one more replica than min.insync.replicas.",
        ): [t for t in topics if needed(t) >= max(t.replicas, 2)],
        (
            "unclean leader election, which can drop acknowledged records",
            _set("unclean.leader.election.enable", "false"),
        ): [t for t in topics if t.configs.get("unclean.leader.election.enable") == "true"],
        ("replicas out of sync", "Bring back the brokers that are down or behind."): [
            t for t in topics if t.in_sync < t.replicas
        ],
    }
    for (risk, fix), found in risks.items():
        if found:
            listed = ", ".join(topic.name for topic in found)
            yield Finding("warning", "replication", f"{risk}: {listed}", fix)
    if topics and all(map(needed, topics)) and not any(risks.values()):
        yield Finding("ok", "replication", "every topic survives the loss of a broker")


def _set(config: str, value: object) -> str:
    return f"Run `kafka-configs.sh --alter --topic TOPIC --add-config {config}={value}`."


def _days(seconds: float) -> str:
    return f"{seconds / 86_400:.3g} d"
