import pytest

from tests.support.fleet import until


class Kit:
    """Worker processes for the tools of toolset.py."""

    def __init__(self, fleet):
        self._fleet = fleet
        self._home = fleet.folder / "home"
        self._home.mkdir()

    async def worker(self, *flags, partitions=1, lease_seconds=1.5, **options):
        env = {"KIT_PARTITIONS": str(partitions)}
        target = "tests.faults.toolset:kit"
        return await self._fleet.worker(
            target, *flags, env=env, lease_seconds=lease_seconds, **options
        )

    def open(self, name):
        (self._home / name).touch()

    def journal(self, id=None):
        """Each line is what happened, the call's id and the pid."""
        path = self._home / "journal"
        lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        return [(what, call, int(pid)) for what, call, pid in lines if id in (None, call)]

    async def started(self, id, times=1):
        """Wait for that attempt of a call, and give its worker's pid."""

        def pids():
            return [pid for what, _, pid in self.journal(id) if what == "start"][times - 1 :]

        return (await until(pids))[0]


@pytest.fixture
def kit(fleet):
    return Kit(fleet)
