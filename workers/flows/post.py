"""A workflow's steps go through Kafka, and their results come from the ledger.

So a step is admitted, routed and recovered after a restore as any call is.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from opentelemetry import trace

from ...contracts.bounds import MAX_CALL_BYTES, MAX_DEPTH, MAX_ID_CHARS
from ...contracts.jsontext import deeper_than, dumps, quick_dumps
from ...contracts.keys import KeyReader, partition_for
from ...contracts.messages import CONFLICT, Call, Error, Result
from ...contracts.plain import plain
from ...contracts.records import identify, read_call, validate_call
from ...contracts.results import stored_output, stored_result
from ...contracts.sensitive.sealing import seal
from ...contracts.stored import StoredSpec
from ...infra.kafka.connection import Connection
from ...infra.kafka.names import Names
from ...infra.kafka.sending import Record
from ...infra.ledger import DB_ERRORS, Ledger, Row
from ...infra.ledger.keyring import Keyring
from ...infra.telemetry import traces
from ..core.call import OpenCall
from ..core.outcomes import Interrupted, Unstarted
from .journal import Journal
from .ports import Leave, Outgoing, Past

RETRY_SECONDS = 0.5  # when Kafka or the ledger fails
ROUTE_SECONDS = 5  # a step that goes by an older route is handed over
SMALL_RESULT_BYTES = 4096  # an attempt begins with these in memory
MAX_NAME_CHARS = 24

_TAKEN = Interrupted("The workflow was no longer this attempt's.")


class Route(NamedTuple):
    toolset: str
    partitions: int
    reader: KeyReader | None
    has_secrets: bool
    until: float


class Post:
    """What the workflows of one worker share."""

    def __init__(
        self,
        ledger: Ledger,
        kafka: Connection,
        keys: Keyring,
        toolset: str,
        save: Callable[[OpenCall, bytes], Awaitable[bool]],
    ) -> None:
        """`save` stores a checkpoint, and says whether the call was still that attempt's."""
        self.ledger, self.kafka, self.toolset, self.save = ledger, kafka, toolset, save
        self.keys = keys
        self.names = Names(ledger.namespace)
        self._routes: dict[tuple[str, int | None], Route] = {}
        self._wanted: list[bytes] = []
        self._reading: asyncio.Task[dict[bytes, Row]] | None = None

    async def route(self, tool: str, version: int | None) -> Route:
        """A tool that no toolset has goes to the workflow's own, which refuses it."""
        route = self._routes.get((tool, version))
        if not route or route.until < time.monotonic():
            rows = await self.ledger.fetch(self.ledger.sql.step_toolset, tool, version)
            if not rows:
                return Route(self.toolset, 1, None, True, 0)
            specs = [StoredSpec.model_validate_json(row["spec"]) for row in rows]
            spec, reader = specs[0], None
            with contextlib.suppress(ValueError):  # it is of a later release
                reader = KeyReader(spec)
            has_secrets, until = any(s.sensitive for s in specs), time.monotonic() + ROUTE_SECONDS
            route = Route(spec.toolset, rows[0]["partitions"], reader, has_secrets, until)
            self._routes[tool, version] = route
        return route

    async def read(self, hashes: list[bytes]) -> Mapping[bytes, Row]:
        """In one query for all the workflows that ask in this turn of the event loop."""
        self._wanted += hashes
        self._reading = self._reading or asyncio.create_task(self._read_wanted())
        return await asyncio.shield(self._reading)

    async def _read_wanted(self) -> dict[bytes, Row]:
        wanted, self._wanted, self._reading = self._wanted, [], None
        rows = await self.ledger.fetch(self.ledger.sql.step_results, wanted)
        return {row["call_hash"]: row for row in rows}


class Line:
    """One attempt's `Port`."""

    def __init__(self, post: Post, call: OpenCall) -> None:
        self._post, self._call = post, call
        self._toolsets: dict[str, str] = {}  # of its steps, by name
        is_short = len(call.id) <= MAX_ID_CHARS - MAX_NAME_CHARS
        self._prefix = f"{call.id if is_short else call.call_hash.hex()}/"
        sent = call.sent()
        given = {"principal": sent.principal and vars(sent.principal), "run_id": sent.run_id}
        given |= {"priority": sent.priority, "step_of": _as_parent(post.toolset, call)}
        self._inherited = {name: value for name, value in given.items() if value}

    def now(self) -> float:
        return time.monotonic() - self._call.admitted_at

    def id_of(self, name: str) -> str:
        return self._prefix + name

    def name_of(self, id: str) -> str:
        return id.removeprefix(self._prefix)

    def prepare(self, name: str, tool: str, arguments: Any, version: int | None) -> Outgoing:
        try:
            arguments = plain({} if arguments is None else arguments)
            if deeper_than(arguments, MAX_DEPTH):
                raise ValueError(f"they nest more than {MAX_DEPTH} levels deep")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the arguments of {tool!r} are not JSON: {error}") from None
        sent = validate_call(
            {"id": "-", "tool": tool, "arguments": arguments, "tool_version": version}
        )
        digest = self._digest(sent.model_copy(update={"principal": self._call.sent().principal}))
        call = Outgoing(name, tool, sent.tool_version, arguments, digest)
        if (size := len(self._record(call))) > MAX_CALL_BYTES:
            raise ValueError(
                f"the call of {tool} has {size:,} bytes, of at most {MAX_CALL_BYTES:,}"
            )
        return call

    async def past(self, journal: Journal) -> Past:
        ledger, digests = self._post.ledger, dict[str, str | None]()
        known = [self.id_of(str(each)).encode() for each in (*journal.steps, *journal.undos)]
        with _or_later():
            query = ledger.sql.steps_so_far
            rows = await ledger.fetch(query, self._call.call_hash, known, SMALL_RESULT_BYTES)
        steps = {self.name_of(row["id"].decode()): row for row in rows if row["id"]}
        for name, row in steps.items():
            self._toolsets[name] = row["toolset"]
            digests[name] = row["record"] and self._digest(read_call(row["record"]))
        return Past(
            digests,
            open=[name for name, row in steps.items() if row["is_open"]],
            results={name: _result(row["result"]) for name, row in steps.items() if row["result"]},
            is_cancelled=any(row["is_open"] for row in rows if not row["id"]),
        )

    async def save(self, journal: Journal) -> None:
        if not await self._post.save(self._call, journal.model_dump_json().encode()):
            raise Leave(_TAKEN)

    async def send(self, calls: Sequence[Outgoing], *, cancel: bool = False) -> None:
        records, headers = [], traces.headers_of(trace.get_current_span())
        for call in calls:
            with _or_later():
                route = await self._post.route(call.tool, call.version)
            toolset = self._toolsets.setdefault(call.name, route.toolset)
            key, topic = self._first_key(call, route), self._post.names.calls(toolset)
            if cancel:
                value = self._record(call._replace(arguments={}), cancel=True)
            else:
                value = self._sealed(call) if route.has_secrets else self._record(call)
            partition = partition_for(key, route.partitions)
            records.append(Record(topic, partition, key.encode(), value, headers or None))
        if any(await self._post.kafka.send(records)):
            raise Leave(Unstarted(RETRY_SECONDS))

    async def read(self, names: Collection[str]) -> Mapping[str, Result]:
        tenant, results = self._call.tenant, {}
        hashes = {identify(self._toolsets[n], tenant, self.id_of(n)): n for n in names}
        with _or_later():
            rows = await self._post.read(list(hashes))
        for call_hash, name in hashes.items():
            if (row := rows.get(call_hash)) and row["parent"] != self._call.call_hash:
                results[name] = self._conflict(name)
            elif row and row["result"]:
                results[name] = _result(row["result"], row["output"])
        return results

    def _record(self, call: Outgoing, **more: Any) -> bytes:
        fields = {
            "v": 2,
            "id": self.id_of(call.name),
            "tool": call.tool,
            "arguments": call.arguments,
        }
        fields |= self._inherited | more | ({"tool_version": call.version} if call.version else {})
        return quick_dumps(fields, MAX_DEPTH) or dumps(fields, separators=(",", ":")).encode()

    def _sealed(self, call: Outgoing) -> bytes:
        keys = self._post.keys
        sealed = seal(self._record(call), keys.public, keys.namespace)
        return self._record(call._replace(arguments=None), sealed=sealed)

    def _digest(self, call: Call) -> str:
        return self._post.keys.digest(call)[:12]

    def _first_key(self, call: Outgoing, route: Route) -> str:
        with contextlib.suppress(ValueError):  # its worker will say what is wrong
            if route.reader and (
                keys := route.reader.route(call.arguments, self._call.sent().principal)
            ):
                return keys[0]
        return self.id_of(call.name)

    def _conflict(self, name: str) -> Result:
        return Result(
            id=self.id_of(name),
            toolset=self._toolsets[name],
            tool="",
            status="rejected",
            applied="no",
            error=Error(code="id_conflict", message=CONFLICT),
            finished_at=datetime.now(UTC),
        )


def _as_parent(toolset: str, call: OpenCall) -> dict[str, Any]:
    above = call.sent().step_of
    outer = above.hold if above else None
    hold = outer and vars(outer)
    if call.keys:
        turn = outer.turn if outer and call.hold else call.position
        hold = {"toolset": toolset, "id": call.id, "keys": list(call.keys), "turn": turn}
    depth = above.depth + 1 if above else 1
    return {
        "toolset": toolset,
        "id": call.id,
        "partition": call.partition,
        "depth": depth,
        "hold": hold,
    }


def _result(text: bytes, large_output: bytes | None = None) -> Result:
    whole = {"output": stored_output(large_output), "output_omitted": False} if large_output else {}
    return Result.model_validate(stored_result(text) | whole)


@contextlib.contextmanager
def _or_later() -> Iterator[None]:
    try:
        yield
    except DB_ERRORS:
        raise Leave(Unstarted(RETRY_SECONDS)) from None
