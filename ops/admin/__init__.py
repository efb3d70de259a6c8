"""What an operator can see and decide. Decisions are written to the ledger, never to a topic."""

from .approvals import Approvals
from .backlog import Backlog
from .calls import Calls
from .erasure import Erasures
from .fleet import Fleet
from .replay import Replays
from .schedules import Schedules
from .session import NotFound as NotFound
from .stats import Stats
from .status import Status
from .storage import Storage


class Admin(Erasures, Replays, Approvals, Calls, Schedules, Storage, Status, Stats, Fleet, Backlog):
    """Use as `async with Admin() as admin`."""
