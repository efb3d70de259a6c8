"""Limits on how often and how many attempts start, across the fleet."""

import math
import re
from dataclasses import KW_ONLY, dataclass, field

from ..contracts.bounds import MAX_ID_CHARS
from ..contracts.templates import KeyTemplate
from .checks import bounded, check_count

_RATE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*/\s*(\d+(?:\.\d+)?)?\s*([a-z]+)\s*", re.ASCII)
_UNIT_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}


@dataclass(frozen=True)
class Limit:
    """In any T seconds at most `burst + rate * T` attempts start, and `concurrency` run at once.

    Tools that name the same limit share it. `per` gives each tenant ("{principal.tenant}") or each
    principal ("{principal.id}") a limit of its own.
    """

    name: str
    _: KW_ONLY
    rate: str | None = field(default=None, compare=False)
    """Such as `"10/s"`, `"600/min"`, `"100/10s"` or `"5/day"`. Retries count too."""
    burst: int = 1
    """How many may start at once after a quiet spell."""
    concurrency: int | None = None
    per: str | None = None
    interval_seconds: float | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        name = self.name
        if not (isinstance(name, str) and 0 < len(name) <= MAX_ID_CHARS and name.isprintable()):
            raise ValueError(f"a Limit's name is short, printable text, not {name!r}")
        try:
            interval = None if self.rate is None else interval_seconds(self.rate)
            self._check()
        except ValueError as error:
            raise ValueError(f"Limit {name!r}: {error}") from None
        object.__setattr__(self, "interval_seconds", interval)

    def _check(self) -> None:
        check_count("burst", self.burst)
        if self.concurrency is not None:
            check_count("concurrency", self.concurrency)
        if self.rate is None and self.concurrency is None:
            raise ValueError('it limits nothing; give it rate="10/s" or concurrency=4')
        if self.rate is None and self.burst != 1:
            raise ValueError('burst needs a rate, such as rate="10/s"')
        if self.per is not None:
            template = KeyTemplate(self.per) if isinstance(self.per, str) else None
            if template is None or template.paths or not template.fields:
                raise ValueError(
                    f'per must be "{{principal.tenant}}" or "{{principal.id}}", not {self.per!r}'
                )


def interval_seconds(rate: object) -> float:
    match = _RATE.fullmatch(rate.lower()) if isinstance(rate, str) else None
    if match and match[3] in _UNIT_SECONDS and float(match[1]):
        interval = float(match[2] or 1) * _UNIT_SECONDS[match[3]] / float(match[1])
        if 0 < interval < math.inf:
            return bounded(interval)
    raise ValueError(
        f'{rate!r} is no rate; write one above zero, like "10/s", "600/min", "100/10s" or "5/day"'
    )
