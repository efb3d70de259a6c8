"""The two servers, started and stopped as one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .files import locked
from .kafka import Kafka
from .postgres import Postgres


@dataclass(frozen=True)
class Addresses:
    """Where the servers listen: `127.0.0.1:PORT`, and a `postgresql://` URL."""

    kafka: str
    postgres: str


class Stack:
    """Kafka and PostgreSQL with their data under `home`. They outlive this process."""

    def __init__(self, home: Path) -> None:
        self.home = home.expanduser().resolve()
        self.kafka = Kafka(self.home / "kafka")
        self.postgres = Postgres(self.home / "postgres")

    def up(self) -> Addresses:
        """Start whatever is not running, and return once both servers answer.

        If either fails, whatever this call started is stopped again.
        """
        servers = (self.kafka, self.postgres)
        with locked(self.home):
            stopped = [server for server in servers if not server.running()]
            try:
                with ThreadPoolExecutor() as pool:
                    for starting in [pool.submit(server.start) for server in servers]:
                        starting.result()
            except BaseException:
                for server in stopped:
                    if server.running():
                        server.stop()
                raise
            return Addresses(self.kafka.address, self.postgres.address)

    def down(self) -> None:
        """Stop both servers and keep their data."""
        if self.kafka.folder.exists() or self.postgres.folder.exists():
            with locked(self.home):
                self.kafka.stop()
                self.postgres.stop()

    def running(self) -> Addresses | None:
        """The addresses, if both servers are up. Neither connects nor writes."""
        if self.kafka.running() and self.postgres.running():
            return Addresses(self.kafka.address, self.postgres.address)
        return None
