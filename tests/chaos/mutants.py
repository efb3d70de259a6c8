"""Copies of the source with one safeguard removed, which the checker must catch."""

import shutil
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PACKAGES = ("contracts", "infra", "ops", "producers", "tools", "workers")


class Mutant(NamedTuple):
    edits: list[tuple[str, str, str]]
    faults: list[str]  # those that the safeguard is there for

    def install(self, folder):
        """Give the variables under which a worker runs this copy."""
        for package in PACKAGES:
            shutil.copytree(ROOT / package, folder / "toolrail" / package)
        (folder / "toolrail/__init__.py").touch()  # so that it is not merged with the real one
        for name, old, new in self.edits:
            path = folder / "toolrail" / name
            assert path.read_text().count(old) == 1, f"{name} no longer has {old!r}"
            path.write_text(path.read_text().replace(old, new))
        return {"PYTHONPATH": str(folder)}


MUTANTS = {
    "no epoch check": Mutant(
        [
            ("infra/ledger/sql/partitions.sql", "ANY($2::bigint[]) FOR SHARE", "ANY($2::bigint[])"),
            # Moving the offset locks the epoch too. Without it, records are only read again.
            ("infra/ledger/sql/calls.sql", "p.number = new.number", "false"),
            ("workers/writer.py", "if each.epoch not in epochs]", "if False]"),
        ],
        ["stall_in_turn", "freeze"] * 3,
    ),
    "no compare-and-set": Mutant(
        [("infra/ledger/sql/calls.sql", " AND c.state = new.was AND c.token = new.token", "")],
        ["lose_commit", "freeze"] * 2,
    ),
    "a retry leaves its lane": Mutant(
        [
            (
                "workers/endings.py",
                "    ending.delay = min(ending.delay, MAX_DELAY_SECONDS)\n",
                "    ending.state = 'incoming'\n",
            )
        ],
        [],
    ),
    "a restore goes unnoticed": Mutant(
        [("infra/ledger/sql/partitions.sql", "coalesce(p.epoch, 0) < mark.epoch", "false")],
        ["restore_stopped"],
    ),
    "a lost attempt frees its key": Mutant(
        [("workers/lost.py", "self.backlog.shut = shut", "pass")], ["cut_off"]
    ),
}
