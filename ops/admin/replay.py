"""Replaying dead letters, a page at a time."""

from dataclasses import dataclass

from ...infra.ledger import Ledger
from .letters import Filter, filter_values

PAGE_LETTERS = 200


@dataclass
class Replay:
    """How many letters were replayed, and how many were left open for each reason."""

    replayed: int = 0
    skipped_unknown: int = 0
    skipped_expired: int = 0


async def replay(ledger: Ledger, where: Filter, *, include_unknown: bool, dry_run: bool) -> Replay:
    sql, values, report, after = ledger.sql, filter_values(where), Replay(), 0
    [(began,)] = await ledger.fetch(sql.now)
    while page := await ledger.fetch(sql.letters_to_replay, *values, after, PAGE_LETTERS, began):
        after = page[-1]["seq"]
        chosen = []
        for row in page:
            if row["unknown"] and not include_unknown:
                report.skipped_unknown += 1
            elif row["late"]:
                report.skipped_expired += 1
            else:
                chosen.append((row["ident"], row["revision"]))
        if chosen and not dry_run:
            report.replayed += len(
                await ledger.fetch(sql.replay_if_dead, *zip(*chosen, strict=True))
            )
        else:
            report.replayed += len(chosen)
    return report
