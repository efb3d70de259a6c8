"""One transaction of the writer, and what it has gathered for after its commit."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..infra.kafka.connection import Record
from ..infra.ledger import Db
from .endings import Ending
from .entry import Entry
from .limits import Grant
from .ownership import Owned

# A turn may use 4,096 numbers: one for each call that it admits or adopts, one for each claim.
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
    notices: list[Record] = field(default_factory=list)
