"""An Apache Kafka node that is both broker and KRaft controller."""

import signal
import socket
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from . import programs
from .files import staged
from .ports import HOST, free_ports
from .processes import Command, run
from .server import Launch, Server

# The same everywhere, so that the nodes of a cluster need only agree on their voters.
CLUSTER_ID = "dG9vbHJhaWwtbG9jYWwtMQ"

JVM_OPTIONS = (
    "-Xms128m",
    "-Xmx512m",  # Records live in the page cache, not on the heap.
    "-XX:+UseSerialGC",  # Short pauses on so small a heap, and no threads of its own.
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss.SSS",
)

# Metadata (API 3), version 4: correlation id 0, no client id, no topics, create none.
METADATA_REQUEST = struct.pack(">hhihi?", 3, 4, 0, -1, 0, False)


class Kafka(Server):
    """One node, alone by default.

    For a cluster, give each node the same `voters` (node id to controller port) and start
    them side by side, since none serves without a majority. `properties` override the
    broker's settings.
    """

    name = "Kafka"
    stop_signal = signal.SIGTERM
    # Java opens paths beyond ASCII only in a UTF-8 locale.
    environment: ClassVar[dict[str, str]] = {"LC_ALL": "C.UTF-8"}
    format_options: tuple[str, ...] = ()  # such as --add-scram, for the first users

    def __init__(
        self,
        folder: Path,
        *,
        node_id: int = 1,
        voters: Mapping[int, int] | None = None,
        properties: Mapping[str, str | int] | None = None,
    ) -> None:
        super().__init__(folder)
        self.node_id = node_id
        self._voters = voters
        self._properties = properties or {}

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def _prepare(self, port: int, tag: str) -> Command:
        java_home = programs.java_home()
        jars = programs.broker_jars(java_home)
        java: Command = [java_home / "bin/java", *JVM_OPTIONS, "-cp", jars / "*"]
        if not self.data.exists():
            with staged(self.data) as draft:
                config = self._configure(port, data=draft)
                tool = ["-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format"]
                run(
                    [
                        *java,
                        *tool,
                        *self.format_options,
                        "--cluster-id",
                        CLUSTER_ID,
                        "--config",
                        config,
                    ],
                    failure=f"Kafka could not format its storage in {self.folder}:",
                    cwd=self.folder,
                    env=self.environment,
                )
        config = self._configure(port, data=self.data)
        return [*java, f"-Dtoolrail.tag={tag}", "kafka.Kafka", config]

    def _configure(self, port: int, *, data: Path) -> Path:
        voters = self._voters or {self.node_id: next(p for p in free_ports(2) if p != port)}
        settings = {
            "node.id": self.node_id,
            "log.dirs": data.name,  # Relative, so that no character of the path needs escaping.
            "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{voters[self.node_id]}",
            "advertised.listeners": f"PLAINTEXT://{HOST}:{port}",
            "controller.quorum.voters": ",".join(f"{n}@{HOST}:{p}" for n, p in voters.items()),
            **self._properties,
        }
        defaults = Path(__file__).with_name("broker.properties").read_text()
        config = self.folder / "server.properties"
        config.write_text("\n".join([defaults, *(f"{k}={v}" for k, v in settings.items()), ""]))
        return config

    def _serves(self, launch: Launch) -> bool:
        """A broker lists itself in its metadata once the controller lets it lead partitions."""
        try:
            with socket.create_connection((HOST, launch.port), timeout=2) as connection:
                connection.sendall(struct.pack(">i", len(METADATA_REQUEST)) + METADATA_REQUEST)
                with connection.makefile("rb") as stream:
                    metadata = stream.read(int.from_bytes(stream.read(4)))
        except OSError:
            return False
        return HOST.encode() + struct.pack(">i", launch.port) in metadata
