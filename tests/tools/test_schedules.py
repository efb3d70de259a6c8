"""Declaring schedules, and their times at the changes of daylight saving."""

from datetime import UTC, datetime, timedelta

import pytest

from toolrail.producers import ToolrailError
from toolrail.tools import Toolset
from toolrail.tools.schedules import Cron
from toolrail.workers import Worker

SPRING, AUTUMN = datetime(2030, 3, 30, 12, tzinfo=UTC), datetime(2030, 10, 26, 12, tzinfo=UTC)


@pytest.fixture
def jobs():
    jobs = Toolset("jobs")

    @jobs.write(key="book:{book}")
    def settle(book: str) -> None: ...

    return jobs


def firings(cron, start, hours):
    """As a worker finds them that looks at any moment."""
    looks = (start + timedelta(minutes=7 * n) for n in range(hours * 60 // 7))
    found = {}
    for now in looks:
        upcoming = cron.after(now)
        found[upcoming] = cron.last_by(upcoming)
        assert cron.last_by(now) <= now < upcoming
    assert list(found) == list(found.values())
    return [f"{each:%d %H:%M}" for each in found]


@pytest.mark.parametrize(
    ("line", "start", "expected"),
    [
        ("30 2 * * *", SPRING, ["31 01:00", "01 00:30"]),  # 02:30 is skipped, so it fires at 03:00
        ("30 2 * * *", AUTUMN, ["27 00:30", "28 01:30"]),  # 02:30 comes twice
        ("0 3 * * *", SPRING, ["31 01:00", "01 01:00"]),
        ("0 3 * * *", AUTUMN, ["27 02:00", "28 02:00"]),
    ],
)
def test_a_daily_schedule_fires_once_on_the_days_of_the_change(line, start, expected):
    assert firings(Cron.checked(line, "Europe/Paris"), start, 24) == expected


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
def test_an_hourly_one_fires_in_every_hour_that_passes(start):
    hours = [f"{start + timedelta(hours=n):%d %H:%M}" for n in range(1, 25)]
    assert firings(Cron.checked("0 * * * *", "Europe/Paris"), start, 24) == hours


def test_spaces_and_letter_case_make_no_difference():
    assert Cron.checked(" 0  3 * * mon\r\n", "europe/PARIS ") == Cron("0 3 * * mon", "Europe/Paris")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"cron": "0 3 * *"}, "no cron line"),
        ({"cron": "61 3 * * *"}, "Bad minute"),
        ({"cron": "0 0 30 2 *"}, "no cron line"),
        ({"cron": None}, "no cron line"),
        ({"zone": "Paris"}, "no time zone"),
        ({"zone": "../../etc/passwd"}, "no time zone"),
        ({"priority": "urgent"}, "priority"),
        ({"name": "every night"}, "name has 1 to 64"),
    ],
)
def test_a_mistake_is_named_and_declares_nothing(jobs, options, complaint):
    with pytest.raises(ValueError, match=f"Schedule .* of toolset 'jobs'.*{complaint}"):
        jobs.schedule(**{"name": "nightly", "tool": "settle", "cron": "0 3 * * *"} | options)
    assert not jobs.schedules


@pytest.mark.parametrize(("tool", "complaint"), [("setle", "no tool"), ("settle", "book")])
def test_a_worker_refuses_a_schedule_that_could_never_run(jobs, tool, complaint):
    jobs.schedule("nightly", tool=tool, cron="0 3 * * *")
    with pytest.raises(ToolrailError, match=complaint):
        Worker(jobs)
