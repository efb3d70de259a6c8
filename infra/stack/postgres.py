"""A PostgreSQL server with one superuser and a generated password."""

import secrets
import signal
import tempfile
from pathlib import Path

from ..errors import ToolrailError
from . import programs
from .account import hand_over, unprivileged
from .files import staged, write_private
from .ports import HOST
from .processes import Command, run
from .server import Launch, Server

USER = "toolrail"


class Postgres(Server):
    name = "PostgreSQL"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.

    @property
    def address(self) -> str:
        port = self.port
        try:
            password = self._password_file.read_text()
        except FileNotFoundError:
            raise ToolrailError(
                f"{self._password_file} is missing. Restore it, or run `toolrail down` and "
                f"delete {self.folder.parent} to start again without the data."
            ) from None
        return f"postgresql://{USER}:{password}@{HOST}:{port}/postgres"

    @property
    def _password_file(self) -> Path:
        return self.folder / "password"

    def _prepare(self, port: int, tag: str) -> Command:
        version_file = self.data / "PG_VERSION"
        major = int(version_file.read_text()) if version_file.exists() else None
        binaries = programs.postgres_binaries(major)
        if not self.data.exists():
            self._initialise(binaries)
        # The server is dead, but PostgreSQL would take a zombie or a reused pid for itself.
        # Its shared memory still keeps a second server out while any old backend lives.
        (self.data / "postmaster.pid").unlink(missing_ok=True)
        return [
            *unprivileged(self.data, binaries),
            binaries / "postgres",
            "-D",
            self.data,
            f"--port={port}",
            f"--listen_addresses={HOST}",
            "--unix_socket_directories=",
            "--max_connections=300",  # A fleet of workers, each with a pool.
            f"--cluster_name={tag}",
        ]

    def _initialise(self, binaries: Path) -> None:
        password = secrets.token_hex(16)
        write_private(self._password_file, password)
        with staged(self.data) as draft, tempfile.NamedTemporaryFile("w", dir=self.folder) as copy:
            print(password, file=copy, flush=True)
            hand_over(draft, Path(copy.name))
            run(
                [
                    *unprivileged(draft, binaries),
                    binaries / "initdb",
                    f"--pgdata={draft}",
                    f"--username={USER}",
                    f"--pwfile={copy.name}",
                    "--auth=scram-sha-256",
                    "--encoding=UTF8",
                    "--locale=C",
                ],
                failure=f"PostgreSQL could not create its data in {self.folder}:",
                cwd=self.folder,
            )

    def _serves(self, launch: Launch) -> bool:
        """Read the status that `pg_ctl --wait` reads: the eighth line of the server's pid file."""
        try:
            lines = (self.data / "postmaster.pid").read_bytes().split(b"\n")
        except FileNotFoundError:
            return False
        return len(lines) > 7 and lines[7].strip() == b"ready"
