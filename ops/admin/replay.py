"""Replaying dead letters: those that are safe to repeat, in their order, once."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

from aiolimiter import AsyncLimiter
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ...contracts.actions import fingerprint
from ...contracts.arguments.problems import InvalidArguments
from ...contracts.arguments.reader import ArgumentReader
from ...contracts.jsontext import dumps
from ...contracts.keys import KeyReader, spelled
from ...contracts.records import Malformed, read_call, read_json
from ...contracts.results import unicode
from ...contracts.sensitive.kept import sealed_record
from ...contracts.sensitive.redaction import MASK, Redactor
from ...contracts.sensitive.sealing import BadSeal, seal
from ...contracts.stored import StoredSpec
from ...contracts.templates import MissingPrincipal
from ...infra.errors import ToolrailError
from ...infra.ledger import Db, Row, decoded
from ...infra.ledger.keyring import Keyring
from ...workers.for_ops import Replayer, answerable
from ..filters import LetterFilter
from .decisions import actor, deciding
from .filters import filter_values
from .session import LETTER, Session
from .views import shown_call, with_hidden

PAGE_LETTERS = 200
PLAN_LETTERS = 2000  # a dry run locks nothing, so its pages can be larger
MAX_NAMED_KEYS = 5

_INSIST = "Discard it, or replay it with --include-overtaken."
_WHY_NOT = {
    "expired": "Its deadline has passed. Replay it with --ignore-deadline to run it all the same.",
    "unknown": "It may have taken effect. Resolve it, or replay it with --include-unknown.",
    "retired": "It is a call of version {version} of {tool}, which no live worker has. "
    "Start one that has, or resolve it.",
    "redone": f"Its caller has since sent the same under another id. {_INSIST}",
    "overtaken": f"A later write on its key has overtaken it, and could be undone. {_INSIST}",
}


class Replay(BaseModel):
    """How many letters were replayed, or would be, and how many were left open and why."""

    replayed: int = 0
    skipped_expired: int = 0
    skipped_unknown: int = 0
    skipped_retired: int = 0
    """No live worker has their version of the tool."""
    skipped_cancelled: int = 0
    skipped_redone: int = 0
    """Their callers have since sent the same under another id."""
    skipped_overtaken: int = 0
    """A later write on their key has applied, may have, or is about to."""
    overtaken: int = 0
    """The same count, but also when `include_overtaken` replays them."""
    overtaken_keys: list[str] = []
    """A few of their keys."""

    def _choose(self, page: list[Row], include_overtaken: bool) -> list[Row]:
        """Give the letters to replay, and count the others."""
        chosen = []
        for row in page:
            skip = row["skip"] or _passed(row)
            if skip == "overtaken":
                self.overtaken += 1
                keys = dict.fromkeys((*self.overtaken_keys, row["key"].decode()))
                self.overtaken_keys = list(keys)[:MAX_NAMED_KEYS]
            if not skip or (include_overtaken and not row["skip"]):
                chosen.append(row)
            else:
                setattr(self, f"skipped_{skip}", getattr(self, f"skipped_{skip}") + 1)
        return chosen


class _Asked(NamedTuple):
    include_unknown: bool
    ignore_deadline: bool
    include_overtaken: bool


class Replays(Session):
    async def replay(
        self,
        *,
        include_unknown: bool = False,
        include_overtaken: bool = False,
        ignore_deadline: bool = False,
        dry_run: bool = False,
        rate: float | None = None,
        by: str | None = None,
        note: str = "",
        on_progress: Callable[[Replay], object] | None = None,
        **where: Unpack[LetterFilter],
    ) -> Replay:
        """Hand letters back to the workers, at most `rate` a second, and don't await results.

        `note` goes into each one's story.
        """
        if rate is not None and not rate > 0:
            raise ToolrailError("The rate is a number of letters a second, more than 0.")
        sql, report, replayer = self._ledger.sql, Replay(), Replayer(self._ledger)
        asked = _Asked(include_unknown, ignore_deadline, include_overtaken)
        values = *filter_values(where), include_unknown, ignore_deadline
        size, pace = PLAN_LETTERS if dry_run else PAGE_LETTERS, None
        if rate and not dry_run:
            size = int(max(1, min(rate / 10, size)))
            pace = AsyncLimiter(size, size / rate)
            await pace.acquire(size)  # it begins full, and each page is paid for afterwards
        [(began,)], after = await self._fetch(sql.now), 0
        while True:
            async with self._transaction() as db:
                page = await db.fetch(sql.letters_to_replay, *values, after, size, began)
                chosen = report._choose(page, include_overtaken)
                count = len(chosen)
                if chosen and not dry_run:
                    count = await self._hand_back(db, replayer, chosen, asked, by, note)
            if not page:
                return report
            after = page[-1]["first_position"]
            report.replayed += count
            if on_progress and not dry_run:
                on_progress(report)
            if pace:
                await pace.acquire(count)

    async def replay_one(
        self,
        id: str,
        *,
        arguments: Any = None,
        include_unknown: bool = False,
        include_overtaken: bool = False,
        ignore_deadline: bool = False,
        dry_run: bool = False,
        by: str | None = None,
        toolset: str | None = None,
        tenant: str | None = None,
        revision: int | None = None,
    ) -> None:
        """Replay one letter, even if it was cancelled. New `arguments` need approval anew."""
        sql, seen = self._ledger.sql, await self._find(id, toolset, tenant, LETTER, revision)
        asked = _Asked(include_unknown, ignore_deadline, include_overtaken)
        sent = answerable(seen["record"])
        keys = await self._keyring() if arguments is not None and sent and sent.sealed else None
        shown = shown_call(seen, await self._redaction()).arguments
        async with deciding(self, seen, by) as decision:
            db, call_hash = decision.db, seen["call_hash"]
            (row,) = await db.fetch(
                sql.letter_to_replay, call_hash, include_unknown, ignore_deadline
            )
            specs = await db.fetch(sql.tools_of, seen["toolset"])
            edit = (
                None if arguments is None else _edited(decision.row, arguments, shown, specs, keys)
            )
            passed = _passed(row, edited=bool(edit and edit[1] != seen["fingerprint"]))
            for skip in (row["skip"], not include_overtaken and passed):
                if skip in _WHY_NOT:
                    raise ToolrailError(_WHY_NOT[skip].format_map(seen))
            if dry_run:
                return
            if edit:
                record, changed = edit
                await db.execute(sql.change_fingerprint, call_hash, changed)
                await db.execute(sql.rewrite_records, [call_hash], [record])
                await db.execute(sql.withdraw_approval, call_hash)
                await db.execute(sql.drop_checkpoint, call_hash)
                await decision.note("edited")
            await self._hand_back(db, Replayer(self._ledger), [row], asked, by)

    async def _hand_back(
        self,
        db: Db,
        replayer: Replayer,
        rows: list[Row],
        asked: _Asked,
        by: str | None,
        note: str = "",
    ) -> int:
        sql = self._ledger.sql
        seen = [row["call_hash"] for row in rows], [row["revision"] for row in rows]
        locked = await db.fetch(sql.lock_letters, *seen, asked.ignore_deadline)
        hashes = [row["call_hash"] for row in locked]
        if late := [
            (r["call_hash"], _with(r["record"], deadline=None)) for r in locked if r["record"]
        ]:
            await db.execute(sql.rewrite_records, *zip(*late, strict=True))
        await db.execute(sql.hold_in_first_place, hashes)
        await replayer.replay(db, await db.fetch(sql.prepare_replays, hashes, *asked))
        await db.execute(sql.add_decisions, hashes, "replayed", unicode(note).encode(), actor(by))
        return len(hashes)


def _passed(row: Row, *, edited: bool = False) -> str | None:
    """How a later call has passed a letter. What was redone is its arguments before an edit."""
    if row["is_redone"] and not edited:
        return "redone"
    return "overtaken" if row["is_overtaken"] else None


def _with(record: bytes, **changes: Any) -> bytes:
    fields = read_json(record) | changes
    text = dumps(fields, ensure_ascii=False, separators=(",", ":"), default=to_jsonable_python)
    return text.encode(errors="backslashreplace")


def _edited(
    row: Row, arguments: Any, shown: Any, specs: list[Row], ring: Keyring | None
) -> tuple[bytes, int]:
    """The new record, and its fingerprint. `ring` is given for a call that is sealed."""
    if row["effect"] == "workflow" and row["may_have_applied"]:
        raise ToolrailError("That workflow has begun, so its arguments can't change.")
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
        first = ring.opened(read_call(row["record"])) if ring else read_call(row["record"])
        plain = {"sealed": None, "digest": None} if ring else {}
        arguments = with_hidden(arguments, shown, first.arguments)
        record = _with(row["record"], arguments=arguments, tool_version=spec.version, **plain)
        if MASK.encode() in record and MASK not in dumps([first.arguments, first.metadata]):
            raise ToolrailError(f"It is not clear which value a {MASK} stands for. Give that one.")
        call = read_call(record)
        read = reader.read(call.arguments)
        old = keys.keys(first.arguments, call.principal)
        new = keys.keys(call.arguments, call.principal)
    except (InvalidArguments, MissingPrincipal, Malformed, BadSeal) as error:
        raise ToolrailError(str(error)) from None
    if new != old:
        raise ToolrailError(
            f"Those arguments are for the key {spelled(new)}, and the call's is {spelled(old)}."
        )
    changed = fingerprint(spec.name, call.tenant, decoded(row["principal"]), read)
    if not ring:
        return record, changed
    names = {name for each in known.values() for name in json.loads(each).get("sensitive", ())}
    shown = Redactor(names, call.arguments, keys=spec.keys).arguments(call.arguments)
    sealed = seal(record, ring.public, ring.namespace)
    return sealed_record(record, sealed, ring.digest(call), shown), ring.keyed(changed)
