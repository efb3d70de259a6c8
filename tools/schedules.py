"""Calls that a toolset sends to itself, at the times of a cron line."""

import re
import zoneinfo
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cronsim import CronSim, CronSimError

from ..contracts.messages import Call

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TICK = timedelta(microseconds=1)
_EXAMPLE = 'write minute, hour, day, month and weekday, such as "0 3 * * *"'


@dataclass(frozen=True)
class Cron:
    """Its times are in UTC, since Python compares two of one zone by their wall clock."""

    line: str
    zone: str

    @classmethod
    def checked(cls, line: str, zone: str) -> Self:
        """Raises ValueError."""
        zones = {name.lower(): name for name in zoneinfo.available_timezones()}
        if not isinstance(zone, str) or zone.strip().lower() not in zones:
            raise ValueError(f'{zone!r} is no time zone; name one such as "Europe/Paris" or "UTC"')
        if not isinstance(line, str):
            raise ValueError(f"{line!r} is no cron line; {_EXAMPLE}")
        cron = cls(" ".join(line.split()), zones[zone.strip().lower()])
        try:
            if not cron.after(datetime.now(UTC)):
                raise ValueError(f"the cron line {line!r} names no time that ever comes")
        except CronSimError as error:
            raise ValueError(f"{line!r} is no cron line ({error}); {_EXAMPLE}") from None
        return cron

    def after(self, time: datetime) -> datetime | None:
        # In an hour that daylight saving repeats, the first may be one of its first pass.
        instants = (each.astimezone(UTC) for each in CronSim(self.line, self._local(time)))
        return next((each for each in instants if each > time), None)

    def last_by(self, time: datetime) -> datetime | None:
        earlier = CronSim(self.line, self._local(time + _TICK), reverse=True)
        instants = (each.astimezone(UTC) for each in earlier)
        return next((each for each in instants if each <= time), None)

    def _local(self, time: datetime) -> datetime:
        return time.astimezone(zoneinfo.ZoneInfo(self.zone))


@dataclass(frozen=True)
class Schedule:
    name: str
    cron: Cron
    call: Call  # each firing gives it an id

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise ValueError("a schedule's name has 1 to 64 of A-Z, a-z, 0-9, _ and -")
