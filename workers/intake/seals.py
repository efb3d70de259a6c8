"""Opening what senders have sealed, and sealing what they have not, before the ledger has it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...contracts.messages import Error
from ...contracts.sensitive.kept import malformed_record, sealed_record, whole_seal
from ...contracts.sensitive.redaction import Redactor
from ...contracts.sensitive.sealing import BadSeal, key_of, seal
from ...infra.ledger.keyring import Keyring
from ..core.call import UNREADABLE, OpenCall
from ..core.outcomes import Dead, Unstarted
from ..core.protocol import Arrival

KEY_SECONDS = 1  # within which a worker learns of a new key


@dataclass
class Seals:
    keys: Keyring
    has_secrets: Callable[[str], bool]  # whether a call of that tool may
    redactor: Callable[[OpenCall, bool], Redactor]  # for valid arguments, or for invalid ones

    async def open(self, arrivals: Sequence[Arrival]) -> None:
        """Raises KeyMissing."""
        sealed = [a for a in arrivals if a.call.sent().sealed is not None and not a.refusal]
        await self._find_keys([each.call.sent().sealed or "" for each in sealed])
        for arrival in sealed:
            arrival.refusal = self._open(arrival.call)

    def open_stored(self, call: OpenCall) -> Dead | Unstarted | None:
        """Give why it can't run, if it can't."""
        assert call.payload
        if call.payload.plain or not (sealed := call.sent().sealed):
            return None
        # A key that this worker has never heard of is newer than its last look at the ledger.
        is_known = key_of(sealed) in (*self.keys.public_keys, *self.keys.private_keys)
        if not (self.keys.is_open and is_known):
            return Unstarted(KEY_SECONDS)
        return self._open(call)

    def _open(self, call: OpenCall) -> Dead | None:
        assert call.payload
        try:
            call.payload.plain = self.keys.opened(call.sent())
        except BadSeal as error:
            message = f"The call can't be read: {error}. Nothing was run. Send it under a new id."
            return Dead(Error(code="malformed", message=message))
        return None

    async def as_sent(self, record: bytes) -> bytes:
        """A malformed record is sealed whole, and a later release may be able to read it."""
        if sealed := whole_seal(record):
            await self._find_keys([sealed])
            with contextlib.suppress(BadSeal):
                return self.keys.unsealed(sealed)
        return record

    async def close(self, arrivals: Sequence[Arrival]) -> None:
        """Give those that may have secrets the record that the ledger keeps. Raises KeyMissing."""
        if secret := [each for each in arrivals if self._is_secret(each)]:
            await self.keys.require()
        for arrival in secret:
            self._close(arrival)

    async def _find_keys(self, seals: Sequence[str]) -> None:
        if not self.keys.private_keys.keys() >= set(map(key_of, seals)):
            await self.keys.load()
        if seals:
            await self.keys.require()

    def _is_secret(self, arrival: Arrival) -> bool:
        if arrival.completion or arrival.wakes:
            return False
        sent = arrival.call.sent()
        return bool(self.has_secrets(arrival.call.tool) or sent.sealed or sent.digest)

    def _close(self, arrival: Arrival) -> None:
        call, keys, payload = arrival.call, self.keys, arrival.call.payload
        assert payload
        sent, code = call.sent(), arrival.refusal and arrival.refusal.error.code
        plain = payload.plain = payload.plain or sent.model_copy(update={"digest": None})
        redactor = self.redactor(call, arrival.cancels or code not in (None, "expired"))
        digest, shown = keys.digest(plain), redactor.arguments(plain.arguments)
        sealed = sent.sealed if code != "malformed" else None
        sealed = sealed or seal(payload.record, keys.public, keys.namespace)
        if code == "malformed":
            salvage = None if call.tool == UNREADABLE else sent
            record = malformed_record(sealed, digest, salvage, redactor.record(payload.record))
        else:
            record = sealed_record(payload.record, sealed, digest, shown)
        kept = {"sealed": sealed, "digest": digest, "arguments": shown}
        payload.record, payload.parsed = record, sent.model_copy(update=kept)
        call.size = len(record)
        call.fingerprint = call.fingerprint and keys.keyed(call.fingerprint)
