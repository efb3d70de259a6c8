"""A namespace's sealing keys, as the ledger and TOOLRAIL_SEALING_KEY give them."""

import json
from collections.abc import Sequence

from ...contracts.sensitive.sealing import Keys, key_of, new_key, public_key, seal
from ..errors import ToolrailError, Unreachable
from .database import Ledger, Row


class KeyMissing(Unreachable):
    """As in an outage, what needs the key must wait."""

    def __init__(self, public: str) -> None:
        super().__init__(
            f"TOOLRAIL_SEALING_KEY lacks the private key of {public}, so calls with sensitive "
            "arguments wait. Set it. If it is lost for good, run `toolrail sealing rotate --lost`."
        )


class Keyring(Keys):
    """Each key locks those before it, so the newest opens all that was ever sealed."""

    def __init__(self, ledger: Ledger, given: Sequence[str]) -> None:
        """`given` are the private keys from outside, the newest first."""
        super().__init__(ledger.namespace, given)
        self._ledger, self._given = ledger, given
        self._locked: str | None = None
        self.public_keys: list[str] = []
        self.is_in_ledger = False  # the private key, so that a dump opens what is sealed
        self.is_open = False
        self.is_wanted = False  # something waits for a key that this process lacks

    @property
    def public(self) -> str:
        """The key to seal to."""
        return self.public_keys[0]

    async def load(self) -> None:
        rows = await self._ledger.fetch(self._ledger.sql.sealing_keys)
        if not rows:
            self._locked, self.is_open = None, False
        elif rows[0]["locked"] != self._locked:
            self._read(rows[0])

    async def settle(self) -> None:
        """Load, and make the first key, or replace one in the ledger with the one from outside."""
        await self.load()
        if self._locked is None or (self._given and self.is_in_ledger):
            await self._replace(self._given[0] if self._given else None)

    async def require(self) -> None:
        """Raises KeyMissing."""
        if not self.is_open:
            await self.load()
        if self._locked is None:
            await self.settle()
        self.is_wanted = not self.is_open
        if not self.is_open:
            raise KeyMissing(self.public)

    async def rotate(self, *, lost: bool = False) -> None:
        """To the first key from outside, or with none to a new one in the ledger."""
        await self.load()
        if lost and self.is_open:
            raise ToolrailError("The key is not lost. Leave out --lost.")
        if not lost:
            await self.require()
        if self._given and self.public_keys[:1] == [public_key(self._given[0])]:
            raise ToolrailError(
                "That key is in use already. Put one from `toolrail sealing new-key` before it "
                "in TOOLRAIL_SEALING_KEY, with a comma between them."
            )
        if not await self._replace(self._given[0] if self._given else None):
            raise ToolrailError("Someone else has just rotated the key. Nothing was changed.")

    def _read(self, row: Row) -> None:
        self._locked, self.public_keys = row["locked"], row["public_keys"]
        self.is_in_ledger = row["private_key"] is not None
        self._learn([row["private_key"]] if self.is_in_ledger else [])
        self.is_open = key_of(row["locked"]) in self.private_keys
        if self.is_open:
            self.secret, *earlier = json.loads(self.unsealed(row["locked"]))
            self._learn(earlier)

    def _learn(self, private_keys: list[str]) -> None:
        self.private_keys |= {public_key(each): each for each in private_keys}

    async def _replace(self, outside: str | None) -> bool:
        private = outside or new_key()
        public = public_key(private)
        earlier = {name: each for name, each in self.private_keys.items() if name != public}
        secrets = json.dumps([self.secret or new_key(), *earlier.values()]).encode()
        known = dict.fromkeys([public, *self.public_keys, *earlier])  # a lost one too
        values = list(known), None if outside else private
        locked = seal(secrets, public, self.namespace)
        saved = await self._ledger.fetch(
            self._ledger.sql.save_sealing_keys, *values, locked, self._locked
        )
        await self.load()
        return bool(saved)
