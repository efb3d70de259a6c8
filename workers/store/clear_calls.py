"""Sealing the calls that were stored before their tool's fields were sensitive, or by 0.1.0."""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from ...contracts.messages import Call
from ...contracts.records import Malformed, read_call
from ...contracts.results import encode, stored_result
from ...contracts.sensitive.kept import (
    malformed_record,
    sealed_record,
    shown_output,
    whole_seal,
    with_shown_output,
)
from ...contracts.sensitive.redaction import UNREAD, Redactor
from ...contracts.sensitive.sealing import seal
from ...contracts.stored import StoredSpec
from ...infra.ledger import Ledger, Row
from ...infra.ledger.keyring import Keyring
from ..core.call import UNREADABLE

log = logging.getLogger("toolrail")

PAGE_HASHES = 5000
PAGE_CALLS = 100  # in one transaction


class ClearCalls:
    def __init__(self, ledger: Ledger, keys: Keyring, toolset: str) -> None:
        self._ledger, self._keys, self._toolset = ledger, keys, toolset
        self._names: dict[str, set[str]] = {}  # the sensitive ones of each tool
        self._templates: dict[str, set[str]] = {}

    async def seal(self, *, is_last_time: bool) -> None:
        """`is_last_time` says that no worker is left which could store another in clear."""
        ledger, sql = self._ledger, self._ledger.sql
        if not (behind := await self._tools_behind()):
            return
        await self._keys.require()
        log.info("sealing the stored calls of %s", ", ".join(sorted(behind)))
        others = [name for name in self._names if name not in behind]
        # A batch locks open calls in any order, so no two of them are held here.
        tables = (
            (sql.open_page, sql.lock_open, 1),
            (sql.finished_page, sql.lock_finished, PAGE_CALLS),
        )
        for query, lock, size in tables:
            after = b""
            while page := await ledger.fetch(query, self._toolset, others, after, PAGE_HASHES):
                after, hashes = page[-1][0], [each for each, is_wanted in page if is_wanted]
                for start in range(0, len(hashes), size):
                    await self._seal(lock, hashes[start : start + size])
        for name in behind if is_last_time else ():
            await ledger.fetch(sql.set_masked, name, json.dumps(sorted(self._names[name])))

    async def _tools_behind(self) -> set[str]:
        self._names, self._templates = defaultdict(set), defaultdict(set)
        rows = await self._ledger.fetch(self._ledger.sql.masked_fields, self._toolset)
        for row in rows:
            spec = StoredSpec.model_validate_json(row["spec"])
            self._names[spec.name].update(spec.sensitive)
            self._templates[spec.name].update(spec.keys)
        return {name for name, _, masked in rows if self._names[name] - set(json.loads(masked))}

    async def _seal(self, lock: str, hashes: list[bytes]) -> None:
        sql = self._ledger.sql
        async with self._ledger.transaction() as db:
            await db.execute(lock, hashes)
            if rows := await db.fetch(sql.calls_by_hash, hashes):
                await db.execute(sql.save_sealed, *zip(*map(self._sealed, rows), strict=True))
        await asyncio.sleep(0)

    def _sealed(self, row: Row) -> tuple[Any, ...]:
        record, redactor, was_clear = self._record(row, row["record"])
        original, result, fingerprint = row["original"], row["result"], row["fingerprint"]
        if original:
            original, _, was_clear = self._record(row, original)
        if result and not row["code"] and shown_output(result) is None:
            output = row["output"] or encode(stored_result(result)["output"])
            result = with_shown_output(result, output, redactor)
        if was_clear and fingerprint:
            fingerprint = self._keys.keyed(fingerprint)
        return row["call_hash"], record, original, result, row["output"], fingerprint

    def _record(self, row: Row, record: bytes) -> tuple[bytes, Redactor, bool]:
        """Also gives what masks its secrets, and whether they were in clear."""
        keys, is_malformed = self._keys, False
        try:
            sent: Call | None = read_call(record)
        except Malformed as error:
            sent, is_malformed = error.call, True
        call = sent or Call.model_construct(id="", tool=UNREADABLE)
        is_unchecked = row["state"] == "incoming" and not row["revision"]
        redactor = Redactor(
            self._sensitive(row["tool"]),
            call.arguments,
            invalid=row["code"] in UNREAD or is_unchecked,
            keys=self._templates.get(row["tool"], ()),
        )
        if whole_seal(record) is not None:
            return record, redactor, False
        sealed = None
        if row["state"] != "done":
            sealed = call.sealed or seal(record, keys.public, keys.namespace)
        if is_malformed:
            record = malformed_record(sealed, keys.digest(call), sent, redactor.record(record))
        else:
            shown = redactor.arguments(call.arguments)
            record = sealed_record(record, sealed, keys.digest(call), shown)
        return record, redactor, not call.digest

    def _sensitive(self, tool: str) -> Collection[str]:
        return self._names.get(tool) or set().union(*self._names.values())
