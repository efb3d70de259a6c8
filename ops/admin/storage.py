"""The sealing key, and the ledger's retention."""

from ...workers.for_ops import prune_toolsets
from .session import Session


class Storage(Session):
    async def rotate_sealing_key(self, *, lost: bool = False) -> str:
        """Give the new public key. Unless the old one is `lost`, all that is sealed still opens."""
        with self._ledger.explained():
            await self._keys.rotate(lost=lost)
        return self._keys.public

    async def prune(self) -> None:
        """Forget the calls that are past their retention, as any running worker does."""
        with self._ledger.explained():
            await prune_toolsets(self._ledger, served=True)
