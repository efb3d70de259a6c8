"""The life of one server: a process that is found again through a file in its folder."""

import json
import os
import secrets
import signal
import subprocess
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import ClassVar

import psutil

from ..errors import ToolrailError
from .files import locked, write_private
from .ports import free_ports, is_free
from .processes import Command, has_ended, kill_tree, tail, wait_until

START_SECONDS = 120  # Recovery after a crash, on a busy machine.
STOP_SECONDS = 30  # Then SIGKILL, from which both servers recover.
PORT_SECONDS = 2  # A server that was killed just now still holds its port.


@dataclass(frozen=True)
class Launch:
    """The latest start of a server."""

    port: int
    pid: int
    # Random, and on the server's command line: a process that reuses the pid lacks it.
    tag: str
    ready: bool = False

    def process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if any(self.tag in argument for argument in process.cmdline()):
                return process
        return None


class Server(ABC):
    """A server that keeps its data, its log and its port in `folder`."""

    name: ClassVar[str]
    stop_signal: ClassVar[signal.Signals]
    environment: ClassVar[dict[str, str]] = {}

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self._launch_file = self.folder / "launch.json"

    @abstractmethod
    def _prepare(self, port: int, tag: str) -> Command:
        """Set up whatever is missing, and return a command line that contains `tag`."""

    @abstractmethod
    def _serves(self, launch: Launch) -> bool:
        """Whether the server takes requests."""

    @property
    def port(self) -> int:
        if launch := self._last_launch():
            return launch.port
        raise ToolrailError(
            f"{self.name} has not been started in {self.folder}. Run `toolrail up`."
        )

    def running(self) -> bool:
        """Whether the server has finished starting, and is still alive."""
        launch = self._last_launch()
        return launch is not None and launch.ready and launch.process() is not None

    def start(self) -> None:
        """Start the server unless it is alive, on its last port if free. Wait until it serves."""
        with locked(self.folder):
            launch = self._last_launch()
            if launch and (process := launch.process()):
                self._await_service(launch, process)
                return
            port = self._choose_port(launch)
            tag = f"toolrail-{secrets.token_hex(8)}"
            child = self._spawn(self._prepare(port, tag))
            try:
                launch = Launch(port, child.pid, tag)
                self._record(launch)
                self._await_service(launch, child)
            except BaseException:
                kill_tree(child)
                raise

    def stop(self) -> None:
        """Shut the server down cleanly, if it is alive."""
        if not self.folder.exists():
            return
        with locked(self.folder):
            if process := self._process():
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(self.stop_signal)
                if not wait_until(lambda: has_ended(process), seconds=STOP_SECONDS):
                    kill_tree(process)

    def kill(self) -> None:
        """Crash the server: SIGKILL for it and its children."""
        if process := self._process():
            kill_tree(process)

    def _choose_port(self, last: Launch | None) -> int:
        if last and wait_until(lambda: is_free(last.port), seconds=PORT_SECONDS):
            return last.port
        return free_ports(1)[0]

    def _spawn(self, command: Command) -> psutil.Process:
        with suppress(FileNotFoundError):
            self.log.replace(self.folder / "previous.log")
        with self.log.open("ab") as log:
            child = subprocess.Popen(
                command,
                cwd=self.folder,
                env={**os.environ, **self.environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        process = psutil.Process(child.pid)
        threading.Thread(target=child.wait, name=f"reap {self.name}", daemon=True).start()
        return process

    def _await_service(self, launch: Launch, process: psutil.Process) -> None:
        if not wait_until(
            lambda: has_ended(process) or self._serves(launch), seconds=START_SECONDS
        ):
            raise self._failure(f"did not answer within {START_SECONDS} s")
        if has_ended(process):
            raise self._failure("failed to start")
        self._record(replace(launch, ready=True))

    def _failure(self, what: str) -> ToolrailError:
        return ToolrailError(
            f"{self.name} {what}. The end of {self.log}:\n{tail(self.log.read_bytes())}"
        )

    def _process(self) -> psutil.Process | None:
        launch = self._last_launch()
        return launch.process() if launch else None

    def _record(self, launch: Launch) -> None:
        write_private(self._launch_file, json.dumps(asdict(launch)))

    def _last_launch(self) -> Launch | None:
        try:
            return Launch(**json.loads(self._launch_file.read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError):  # A power cut can empty it.
            return None
        except PermissionError as error:
            raise ToolrailError(
                f"The stack in {self.folder.parent} belongs to another user. "
                "Run as that user, or set TOOLRAIL_HOME to another folder."
            ) from error
