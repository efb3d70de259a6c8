"""Choosing the member of an anyOf or oneOf that a value means."""

from typing import Any

from .problems import MAX_PART_PROBLEMS, Path, Problem
from .reading import Outcome, Read, Reading
from .values import Refused


def union_reader(members: list[Read], *, exclusive: bool) -> Read:
    """Take the member that needs the fewest repairs, so that "3" stays text where text fits."""

    def read(value: Any, path: Path, reading: Reading) -> Any:
        if type(value) is Refused:
            return value
        fits, misfits = [], []
        for member in members:
            outcome = reading.trial(member, value, path)
            if outcome.problems:
                misfits.append(outcome)
            elif outcome.repairs or exclusive:
                fits.append(outcome)
            else:
                return outcome.value
        if not fits:
            return reading.adopt(_nearest(misfits, path))
        best, *others = sorted(fits, key=lambda fit: fit.repairs)
        if any(o.repairs == best.repairs and (exclusive or o.value != best.value) for o in others):
            text = "fits more than one of the allowed forms; send exactly one, with exact types"
            reading.problems.append(Problem(path, text))
        return reading.adopt(best)

    return read


def _nearest(misfits: list[Outcome], path: Path) -> Outcome:
    """Report on one member alone, or nested unions would multiply their problems."""
    meant, wrong_tags, wrong_types = [], [], []
    for outcome in misfits:
        first = outcome.problems[0]
        tags = (p for p in outcome.problems if p.is_tag and p.path and p.path[0] == path)
        if first.expected and first.path == path:
            wrong_types.append(first)
        elif tag := next(tags, None):
            wrong_tags.append(tag)
        else:
            meant.append(outcome)
    if meant:
        nearest = min(meant, key=lambda outcome: len(outcome.problems))
        return nearest._replace(problems=nearest.problems[:MAX_PART_PROBLEMS])
    first, *_ = wrong = wrong_tags or wrong_types
    expected = dict.fromkeys(one for p in wrong if p.path == first.path for one in p.expected)
    return Outcome(misfits[0].value, [first._replace(expected=tuple(expected))], 0)
