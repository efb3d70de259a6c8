"""The machine's PgBouncer in transaction mode, on loopback, before the stack's PostgreSQL."""

import os
import shutil
import signal
from urllib.parse import urlsplit

from toolrail.infra.stack.account import hand_over, unprivileged
from toolrail.infra.stack.ports import HOST
from toolrail.infra.stack.programs import postgres_binaries
from toolrail.infra.stack.server import Server

PROGRAM = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class PgBouncer(Server):
    name = "PgBouncer"
    stop_signal = signal.SIGQUIT

    def __init__(self, folder, postgres):
        super().__init__(folder)
        self._postgres = urlsplit(postgres)

    @property
    def address(self):
        return self._postgres.geturl().replace(f":{self._postgres.port}/", f":{self.port}/")

    def _prepare(self, port, tag):
        users, config = self.folder / "users.txt", self.folder / f"{tag}.ini"
        users.write_text(f'"{self._postgres.username}" "{self._postgres.password}"\n')
        config.write_text(f"""
[databases]
* = host={HOST} port={self._postgres.port}
[pgbouncer]
listen_addr = {HOST}
listen_port = {port}
unix_socket_dir =
pool_mode = transaction
auth_type = scram-sha-256
auth_file = {users}
""")
        hand_over(users, config)
        return [*unprivileged(config, postgres_binaries(None)), PROGRAM, config]

    def _serves(self, launch):
        return "process up" in self.log.read_text()
