"""A Redis server from conda-forge, on loopback."""

import signal

from toolrail.infra.stack.ports import HOST
from toolrail.infra.stack.programs import _fetch
from toolrail.infra.stack.server import Server


class Redis(Server):
    name = "Redis"
    stop_signal = signal.SIGTERM

    def __init__(self, folder, *, fsync):
        super().__init__(folder)
        self._fsync = fsync

    @property
    def address(self):
        return f"redis://{HOST}:{self.port}"

    def _prepare(self, port, tag):
        return [
            _fetch("redis-8.8", "redis-server 8.8.*") / "redis-server",
            *("--bind", HOST, "--port", str(port), "--save", ""),
            *("--set-proc-title", "no", "--dbfilename", tag),  # keeps the tag in sight
            *(("--appendonly", "yes", "--appendfsync", "always") if self._fsync else ()),
        ]

    def _serves(self, launch):
        return "Ready to accept connections" in self.log.read_text()
