"""Recognizing a model's write that repeats one whose answer the model never had.

A door that faces a model gives each write its `model_turn`, and sends a receipt once it has handed
over the final answer. Until then an equal write of another turn is taken for the same call.
One of another run is not, while the first run still waits: both are meant.
"""

from collections.abc import Iterable, Iterator

from ..contracts.messages import REPEATED, Error
from ..infra.ledger import Db, Ledger
from .entry import Entry, encoded
from .outcomes import Refused
from .reader import Arrival

REPEAT_SECONDS = 600  # from the first call's end to the sending of its repeat
WAIT_SECONDS = 120  # as the doors wait by default, for one that dies without a word

_REPEAT = Error(
    code=REPEATED,
    message="This repeats an earlier call whose answer was never handed over, so it was not run. "
    "Send it under the id in duplicate_of to get that answer.",
)


def in_steps(arrivals: list[Arrival]) -> Iterator[list[Arrival]]:
    """Split arrivals, so that all that bears on a model's call is stored before it is judged."""
    start, touched = 0, set[str | int | None]()
    for index, arrival in enumerate(arrivals):
        entry = arrival.entry
        subject = entry.action if entry.key is None else entry.key
        if arrival.is_from_model and subject in touched:
            yield arrivals[start:index]
            start, touched = index, set()
        if entry.writes:
            touched.add(subject)
    yield arrivals[start:]


async def refuse_repeats(ledger: Ledger, db: Db, arrivals: list[Arrival]) -> list[Arrival]:
    """Take the receipts of one step, refuse its repeats, and give the arrivals that are calls."""
    from_models = [each for each in arrivals if each.is_from_model]
    if receipts := [each.entry for each in from_models if each.entry.sent().receipt is not None]:
        rows = [(e.ident, encoded(e.principal), e.sent().receipt) for e in receipts]
        await db.execute(ledger.sql.take_receipts, *zip(*rows, strict=True))
    writes = {
        each.entry.ident: each
        for each in from_models
        if each.entry.writes and not each.refusal and each.entry.sent().receipt is None
    }
    if writes:
        asked = [_question(each) for each in writes.values()]
        values = *zip(*asked, strict=True), REPEAT_SECONDS, WAIT_SECONDS
        for ident, id in await db.fetch(ledger.sql.find_repeated, *values):
            writes[ident].refusal = Refused(_REPEAT, duplicate_of=id.decode())
    return [each for each in arrivals if each.entry.sent().receipt is None]


async def await_receipts(ledger: Ledger, db: Db, admitted: Iterable[Entry]) -> None:
    rows = [
        (entry.ident, entry.action, encoded(model_turn))
        for entry in admitted
        if (model_turn := entry.sent().model_turn) and entry.writes and entry.action is not None
    ]
    if rows:
        await db.execute(ledger.sql.add_unanswered, *zip(*rows, strict=True))


def _question(arrival: Arrival) -> tuple[object, ...]:
    entry, call = arrival.entry, arrival.entry.sent()
    whose = encoded(call.model_turn), encoded(call.run_id)
    return entry.ident, entry.action, entry.version, *whose, arrival.sent_at
