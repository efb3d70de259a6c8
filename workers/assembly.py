"""Connecting the parts of a worker to each other."""

from concurrent.futures import Executor
from typing import Any

from ..infra.kafka.connection import Connection
from ..infra.kafka.names import Names
from ..infra.ledger import Ledger, Pool
from ..infra.settings import WorkerSettings
from ..tools import Toolset
from .admission import Admission
from .attempts import Attempts
from .backlog import Backlog
from .cache import Cache
from .claims import Claims
from .guards import Guards
from .lease import Lease
from .limits import Limits
from .lost import LostAttempts
from .marks import MarkReader, Marks
from .metrics import Metrics
from .ownership import Ownership
from .paging import Paging
from .publisher import Publisher
from .reader import Reader
from .recorder import Recorder
from .recovery import Recovery
from .replies import Replies
from .slots import Slots
from .solo import Solo
from .survey import Survey
from .transactional import Transactions
from .writer import Writer

MIN_PARALLEL_READS = 16  # on one key. Otherwise a key gets a quarter of a tool's slots.


def assemble(
    toolset: Toolset,
    settings: WorkerSettings,
    *,
    worker: int,
    ledger: Ledger,
    kafka: Connection,
    lease: Lease,
    pool: Pool,
    threads: Executor,
    deps: Any,
    metrics: Metrics | None,
) -> Writer:
    name, names, reader = toolset.name, Names(settings.namespace), Reader(toolset)
    cache = Cache()
    backlog = Backlog(reader, cache, max_reads=max(settings.slots // 4, MIN_PARALLEL_READS))
    slots = Slots(toolset, per_tool=settings.slots, connections=settings.connections)
    limits = Limits(ledger, worker)
    claims = Claims(ledger, worker, backlog, slots, limits)
    paging = Paging(ledger, name, reader, backlog, settings.deploy_wait_seconds)
    recorder = Recorder(ledger, Replies(names, name), reader.secrets)
    publisher = Publisher(ledger, kafka, names)
    attempts = Attempts(
        names=names,
        toolset=name,
        reader=reader,
        replies=recorder.replies,
        lease=lease,
        pool=pool,
        threads=threads,
        transactions=Transactions(ledger=ledger, pool=pool, recorder=recorder, publisher=publisher),
        guards=Guards(
            ledger=ledger,
            cache=cache,
            replies=recorder.replies,
            secrets=reader.secrets,
            notify=publisher.send,
        ),
        deps=deps,
        metrics=metrics,
    )
    shared: dict[str, Any] = {
        "ledger": ledger,
        "toolset": name,
        "worker": worker,
        "backlog": backlog,
        "paging": paging,
    }
    admission = Admission(**shared, reader=reader, claims=claims, recorder=recorder)
    lost = LostAttempts(
        ledger=ledger,
        toolset=name,
        worker=worker,
        backlog=backlog,
        running=attempts.running,
        grace_seconds=settings.lease_seconds + settings.stuck_seconds + settings.drain_seconds,
    )
    marks = Marks(ledger, name, worker)
    recovery = Recovery(
        ledger=ledger,
        kafka=kafka,
        toolset=name,
        marks=MarkReader(ledger, kafka, name),
        own_marks=marks.written,
        lost=lost,
        reader=reader,
        admission=admission,
        recorder=recorder,
    )
    writer = Writer(
        **shared,
        lease=lease,
        ownership=Ownership(ledger, name, worker, recovery),
        marks=marks,
        lost=lost,
        admission=admission,
        solo=Solo(
            ledger=ledger,
            toolset=name,
            worker=worker,
            backlog=backlog,
            admission=admission,
            claims=claims,
            slots=slots,
            recorder=recorder,
        ),
        survey=Survey(**shared, reader=reader, attempts=attempts, lost=lost),
        claims=claims,
        slots=slots,
        limits=limits,
        recorder=recorder,
        attempts=attempts,
        publisher=publisher,
        metrics=metrics,
    )
    attempts.on_finish = writer.finish
    writer.ownership.on_change = writer.wake
    publisher.on_decision = lambda: marks.note(writer.ownership.owned)
    return writer
