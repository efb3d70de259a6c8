"""Three real Kafka brokers, for tests of failover."""

from concurrent.futures import ThreadPoolExecutor

from toolrail.infra.stack.kafka import Kafka
from toolrail.infra.stack.ports import free_ports

NODES = (1, 2, 3)
REPLICATED = {"offsets.topic.replication.factor": 3}  # other topics get one copy, unless they ask


class Cluster:
    """Every node is also a controller, so the cluster survives the loss of any one."""

    def __init__(self, folder):
        voters = dict(zip(NODES, free_ports(len(NODES)), strict=True))
        self.brokers = {
            node: Kafka(
                folder / f"kafka-{node}", node_id=node, voters=voters, properties=REPLICATED
            )
            for node in NODES
        }

    @property
    def address(self):
        return ",".join(broker.address for broker in self.brokers.values())

    def start(self):
        try:
            with ThreadPoolExecutor() as pool:
                list(pool.map(Kafka.start, self.brokers.values()))
        except BaseException:
            self.stop()
            raise

    def stop(self):
        # The last node would wait in vain for a majority to approve a clean shutdown.
        for broker in self.brokers.values():
            broker.kill()
