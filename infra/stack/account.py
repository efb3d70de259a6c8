"""PostgreSQL refuses to run as root, so root runs it as another user."""

import os
import pwd
from contextlib import suppress
from pathlib import Path

from ..errors import ToolrailError
from .processes import Command, output_of

# That user may have to pass through a closed folder such as /root. These are tried from the
# weakest up; the last is the only one that root has in a default Docker container.
CAPABILITIES = (None, "dac_read_search", "dac_override")


def hand_over(*paths: Path) -> None:
    """If we are root, give `paths` to the user that PostgreSQL will run as."""
    if os.geteuid() != 0:
        return
    for name in ("postgres", "nobody"):
        with suppress(KeyError, OSError):
            user = pwd.getpwnam(name)
            for path in paths:
                os.chown(path, user.pw_uid, user.pw_gid)
            return
    raise ToolrailError(
        f"PostgreSQL cannot run as root, and {paths[0].parent} cannot hold files of a user "
        "named postgres or nobody. Run as an ordinary user."
    )


def unprivileged(data: Path, binaries: Path) -> Command:
    """What to put before a command so that it runs as the owner of `data`, if we are root."""
    if os.geteuid() != 0:
        return []
    owner = data.stat()
    for capability in CAPABILITIES:
        prefix = ["setpriv", f"--reuid={owner.st_uid}", f"--regid={owner.st_gid}", "--clear-groups"]
        if capability:
            prefix += [
                f"--inh-caps=+{capability}",
                f"--ambient-caps=+{capability}",
                "--securebits=+no_setuid_fixup",  # Or access(2) would ignore the capability.
            ]
        probes: list[Command] = [["ls", "-d", data], [binaries / "postgres", "--version"]]
        if all(output_of([*prefix, *probe]) for probe in probes):
            return prefix
    raise ToolrailError(
        f"PostgreSQL cannot run as root, and `setpriv` could not let another user reach {data} "
        f"and {binaries}. Run as an ordinary user, or install util-linux and set TOOLRAIL_HOME "
        "and TOOLRAIL_CACHE to folders that every user can enter."
    )
