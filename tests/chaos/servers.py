"""The servers that a round's faults restart."""

from tests.stack.cluster import Cluster
from toolrail.infra.stack import Addresses


class OneBroker:
    def __init__(self, stack):
        self.postgres = stack.postgres
        self._stack = stack

    @property
    def addresses(self):
        return self._stack.running()

    async def broker(self, fleet):
        """The broker to take down, and how."""
        kafka = self._stack.kafka
        return kafka, [kafka.stop, kafka.kill]


class ThreeBrokers:
    def __init__(self, stack):
        self.postgres = stack.postgres
        self.cluster = Cluster(stack.home / "cluster")

    @property
    def addresses(self):
        return Addresses(self.cluster.address, self.postgres.address)

    async def broker(self, fleet):
        """The one that leads most partitions of the calls topic."""
        async with fleet.kafka_admin() as admin:
            (topic,) = await admin.describe_topics([f"{fleet.namespace}.chaos.calls"])
        leaders = [each["leader"] for each in topic["partitions"] if each["leader"] > 0]
        leader = self.cluster.brokers[max(leaders, key=leaders.count)]
        return leader, [leader.kill]
