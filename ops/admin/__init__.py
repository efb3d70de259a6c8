"""What an operator can see and decide. Decisions are written to the ledger, never to a topic."""

from .approvals import Approvals
from .backlog import Backlog
from .calls import Calls
from .cancels import Cancels
from .fleet import Fleet
from .letters import Letters
from .replay import Replays
from .schedules import Schedules
from .session import NotFound as NotFound
from .stats import Stats
from .status import Status


class Admin(Letters, Replays, Approvals, Calls, Cancels, Schedules, Status, Stats, Fleet, Backlog):
    """Use as `async with Admin() as admin`."""
