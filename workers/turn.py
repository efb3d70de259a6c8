"""One transaction of the writer, and what it has gathered for after its commit."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..infra.kafka.sending import Record
from ..infra.ledger import Db
from .endings import Ending
from .entry import Entry
from .limits import Grant
from .ownership import Owned
from .publisher import Parcel

# A turn uses a number for each call that it admits or adopts, and one for each claim.
BLOCK_NUMBERS = 4096
MAX_ARRIVALS = 250  # in one fetch. A turn takes at most two.
MAX_ADOPTIONS = 500
MAX_CLAIMS = 1000


@dataclass(slots=True, kw_only=True)
class Turn:
    db: Db
    owned: dict[int, Owned]  # their epochs are current until the commit
    numbers: Iterator[int]
    claims: dict[Entry, Grant] = field(default_factory=dict)  # to start
    unclaimed: dict[Entry, None] = field(default_factory=dict)  # of those, not yet in the ledger
    queued: list[Entry] = field(default_factory=list)  # with their records, which may be large
    ended: list[Ending] = field(default_factory=list)  # those that took hold
    records: list[Record] = field(default_factory=list)  # due until Kafka has them
    parcels: list[Parcel] = field(default_factory=list)  # those records, once they are stored
    notices: list[Record] = field(default_factory=list)

    def home(self, entry: Entry) -> int:
        """The partition that the call belongs in."""
        return entry.home(self.owned[entry.partition].routing)

    @property
    def is_followed(self) -> bool:
        """Whether each of its records is of a call that has made way for another in its lane."""
        if len(self.records) > len(self.ended):
            return False
        lanes = {entry.lane for entry in self.claims}
        return all(ending.entry.lane in lanes for ending in self.ended)
