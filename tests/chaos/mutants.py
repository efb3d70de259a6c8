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


SQL = "infra/ledger/sql/"
MUTANTS = {
    "no epoch check and no lane rule": Mutant(
        [
            (
                SQL + "commit.sql",
                "IF fenced THEN",
                "fenced := false; owned := touched; IF fenced THEN",
            ),
            (SQL + "claims.sql", "AND earlier.position < c.position", "AND false"),
        ],
        ["stall_in_batch", "freeze"] * 3,
    ),
    "no compare-and-set": Mutant(
        [
            (
                SQL + "transitions.sql",
                " AND c.state = new.was AND c.fencing_token = new.fencing_token",
                "",
            ),
            (SQL + "transitions.sql", "AND c.revision = new.was_revision", ""),
        ],
        ["lose_commit", "freeze"] * 2,
    ),
    "a retry leaves its lane": Mutant(
        [
            (
                "workers/core/transition.py",
                "self.retrying = why",
                "self.state = 'incoming'",
            )
        ],
        [],
    ),
    "only a first key is held": Mutant(
        [
            (
                SQL + "claims.sql",
                "FROM {lanes_of_c} WHERE (",
                "FROM {lanes_of_c} WHERE own.is_first AND (",
            )
        ],
        [],
    ),
    "a restore goes unnoticed": Mutant(
        [(SQL + "partitions.sql", "coalesce(p.epoch, 0) < mark.epoch", "false")],
        ["restore_stopped"],
    ),
    "a provider is believed too soon": Mutant(
        [("workers/core/doubts.py", "if answer.early_by:", "if False:")], []
    ),
    "a workflow undoes while steps run": Mutant(
        [
            (
                "workers/flows/flow.py",
                "await steps.finish([step.name for step in self.function.calls])",
                "self.function.asked = [s for s in self.function.calls if s.name in steps.results]",
            )
        ],
        [],
    ),
    "a lost attempt frees its key": Mutant(
        [
            (
                "workers/core/lifecycle.py",
                "new.crashes + 1, new.call.outlives_worker",
                "new.crashes + 1, False",
            )
        ],
        ["cut_off"],
    ),
}

# In a toolset's own database, a COMMIT with no answer is taken to have failed, and leaves no trace.
NO_QUESTION = Mutant(
    [
        ("workers/run/transaction.py", "may_have_committed = True", "may_have_committed = False"),
        (SQL + "applied.sql", " AND NOT a.is_applied", ""),
    ],
    [],
)
