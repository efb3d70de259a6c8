"""Running programs, and ending them."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ..errors import ToolrailError

Command = Sequence[str | Path]

POLL_SECONDS = 0.05
TAIL_LINES = 30  # Enough for a Java stack trace with its cause.


def run(command: Command, *, failure: str, cwd: Path, env: Mapping[str, str] | None = None) -> None:
    """Run a program to its end. If it fails, raise `failure` with the last of its output."""
    done = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if done.returncode:
        raise ToolrailError(f"{failure}\n{tail(done.stdout)}")


def output_of(command: Command) -> str:
    """What a program prints, or nothing if it is missing or fails."""
    try:
        output = subprocess.check_output(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT
        )
    except (OSError, subprocess.CalledProcessError):
        return ""
    return os.fsdecode(output)


def tail(output: bytes) -> str:
    """The last lines of some output, without colours or other control characters."""
    text = re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f]", "", output.decode(errors="replace"))
    return "\n".join(text.strip().splitlines()[-TAIL_LINES:])


def wait_until(condition: Callable[[], bool], *, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def has_ended(process: psutil.Process) -> bool:
    """Whether it has let go of its ports and files. In a container a zombie can stay for good."""
    try:
        if not process.is_running():
            return True
        # The main thread turns zombie while the others are still on their way out.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


def kill_tree(root: psutil.Process) -> None:
    """SIGKILL a process and its descendants, and wait for them to end."""
    family = [root]
    with suppress(psutil.NoSuchProcess):
        root.suspend()  # So that it neither forks again nor reacts to a child's death.
        family += root.children(recursive=True)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    # Only a process that is stuck on a disk outlasts SIGKILL.
    if not wait_until(lambda: all(map(has_ended, family)), seconds=30):
        raise ToolrailError(f"Process {root.pid} survived SIGKILL. Check the disk that it uses.")
