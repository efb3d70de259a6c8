"""Replaying dead letters: those that are safe to repeat, in their order, once."""

from collections.abc import Callable
from typing import Any, Unpack

from aiolimiter import AsyncLimiter
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ...contracts.actions import fingerprint
from ...contracts.arguments import ArgumentReader
from ...contracts.jsontext import dumps
from ...contracts.keys import KeyReader, MissingPrincipal
from ...contracts.problems import InvalidArguments
from ...contracts.records import Malformed, read_call, read_json
from ...contracts.redaction import MASK
from ...contracts.stored import StoredSpec
from ...infra.errors import ToolrailError
from ...infra.ledger import Db, Row
from ...workers.entry import decoded
from .decisions import actor, deciding
from .filters import Filter, filter_values
from .session import LETTER, Session

PAGE_LETTERS = 200

_WHY_NOT = {
    "expired": "Its deadline has passed. Replay it with --ignore-deadline to run it all the same.",
    "unknown": "It may have taken effect. Resolve it, or replay it with --include-unknown.",
}


class Replay(BaseModel):
    """How many letters were replayed, or would be, and how many were left open and why."""

    replayed: int = 0
    skipped_expired: int = 0
    skipped_unknown: int = 0
    skipped_cancelled: int = 0
    skipped_redone: int = 0
    """Their callers have since sent the same under another id."""
    overtaken: int | None = None
    """In a dry run: of those replayed, the writes on whose key a later write has run."""
    overtaken_keys: list[str] = []
    """A few of their keys."""

    def _count(self, skip: str | None, number: int) -> None:
        field = f"skipped_{skip}" if skip else "replayed"
        setattr(self, field, getattr(self, field) + number)


class Replays(Session):
    async def replay(
        self,
        *,
        include_unknown: bool = False,
        ignore_deadline: bool = False,
        dry_run: bool = False,
        rate: float | None = None,
        by: str | None = None,
        on_progress: Callable[[Replay], object] | None = None,
        **where: Unpack[Filter],
    ) -> Replay:
        """Hand letters back to the workers, at most `rate` a second, and don't await results."""
        if rate is not None and not rate > 0:
            raise ToolrailError("The rate is a number of letters a second, more than 0.")
        sql, report = self._ledger.sql, Replay()
        values = *filter_values(where), include_unknown, ignore_deadline
        if dry_run:
            return self._planned(await self._report(sql.replay_plan, *values))
        size = PAGE_LETTERS if rate is None else int(max(1, min(rate / 10, PAGE_LETTERS)))
        pace = rate and AsyncLimiter(size, size / rate)
        if pace:
            await pace.acquire(size)  # it begins full, and each page is paid for afterwards
        [(began,)], after = await self._fetch(sql.now), 0
        while True:
            async with self._transaction() as db:
                page = await db.fetch(sql.letters_to_replay, *values, after, size, began)
                chosen = [row for row in page if not row["skip"]]
                count = await self._hand_back(db, chosen, include_unknown, ignore_deadline, by)
            if not page:
                return report
            after = page[-1]["seq"]
            report.replayed += count
            for row in page:
                report._count(row["skip"], bool(row["skip"]))
            if on_progress:
                on_progress(report)
            if pace:
                await pace.acquire(count)

    async def replay_one(
        self,
        id: str,
        *,
        arguments: Any = None,
        include_unknown: bool = False,
        ignore_deadline: bool = False,
        dry_run: bool = False,
        by: str | None = None,
        toolset: str | None = None,
        tenant: str | None = None,
        revision: int | None = None,
    ) -> None:
        """Replay one letter, even if cancelled or redone. New `arguments` need approval anew."""
        sql, seen = self._ledger.sql, await self._find(id, toolset, tenant, LETTER, revision)
        async with deciding(self, seen, by) as decision:
            db, flags = decision.db, (include_unknown, ignore_deadline)
            (row,) = await db.fetch(sql.letter_to_replay, seen["ident"], *flags)
            specs = await db.fetch(sql.tools_of, seen["toolset"])
            edit = None if arguments is None else _edited(decision.row, arguments, specs)
            if row["skip"] in _WHY_NOT:
                raise ToolrailError(_WHY_NOT[row["skip"]])
            if dry_run:
                return
            if edit:
                record, action = edit
                await db.execute(sql.change_action, seen["ident"], action)
                await db.execute(sql.rewrite_records, [seen["ident"]], [record])
                await db.execute(sql.withdraw_approval, seen["ident"])
                await decision.note("edited")
            await self._hand_back(db, [row], *flags, by)

    async def _hand_back(
        self, db: Db, rows: list[Row], forced: bool, ignore_deadline: bool, by: str | None
    ) -> int:
        if not rows:
            return 0
        sql = self._ledger.sql
        seen = [row["ident"] for row in rows], [row["revision"] for row in rows]
        locked = await db.fetch(sql.lock_letters, *seen, ignore_deadline)
        idents = [row["ident"] for row in locked]
        if late := [(r["ident"], _with(r["record"], deadline=None)) for r in locked if r["record"]]:
            await db.execute(sql.rewrite_records, *zip(*late, strict=True))
        await db.execute(sql.nudge, idents)
        await db.execute(sql.replay, idents, forced, ignore_deadline)
        await db.execute(sql.add_decisions, idents, "replayed", b"", actor(by))
        return len(idents)

    def _planned(self, groups: list[Row]) -> Replay:
        report = Replay(overtaken=0)
        for skip, count, overtaken, keys in groups:
            report._count(skip, count)
            if not skip:
                report.overtaken = overtaken
                report.overtaken_keys = [key.decode() for key in keys or ()]
        return report


def _with(record: bytes, **changes: Any) -> bytes:
    fields = read_json(record) | changes
    text = dumps(fields, ensure_ascii=False, separators=(",", ":"), default=to_jsonable_python)
    return text.encode(errors="backslashreplace")


def _edited(row: Row, arguments: Any, specs: list[Row]) -> tuple[bytes, int]:
    """The new record, and its action."""
    if row["applied"] == "unknown":
        raise ToolrailError("It may have taken effect, so its arguments can't change. Resolve it.")
    known = {each["version"]: each["spec"] for each in specs if each["name"] == row["tool"]}
    if row["code"] == "malformed" or not known:
        raise ToolrailError("Only its sender can mend that call. Discard it.")
    spec = StoredSpec.model_validate_json(known.get(row["version"]) or known[min(known)])
    try:
        keys, reader = KeyReader(spec), ArgumentReader(spec.input_schema)
    except ValueError:
        raise ToolrailError(f"The tool {spec.name} needs a later toolrail. Upgrade.") from None
    try:
        record = _with(row["record"], arguments=arguments, tool_version=spec.version)
        if MASK.encode() in record and MASK.encode() not in row["record"]:
            raise ToolrailError(f"The arguments have {MASK} in them. Give the real values.")
        call = read_call(record)
        read = reader.read(call.arguments)
        old = keys.key(read_call(row["record"]).arguments, call.principal)
        new = keys.key(call.arguments, call.principal)
    except (InvalidArguments, MissingPrincipal, Malformed) as error:
        raise ToolrailError(str(error)) from None
    if new != old:
        raise ToolrailError(f"Those arguments are for the key {new!r}, and the call's is {old!r}.")
    return record, fingerprint(spec.name, call.tenant, decoded(row["principal"]), read)
