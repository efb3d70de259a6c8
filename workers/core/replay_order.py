"""Keeping replayed letters in the order that they had on each key, across partitions."""

from .call import OpenCall


class ReplayOrder:
    """Letters with one first key are placed in their order. Others must follow each other."""

    def __init__(self) -> None:
        # By key: the last letter, and its first key unless it follows another itself.
        self._last: dict[str, tuple[bytes, str | None]] = {}

    def after(self, letter: OpenCall) -> list[bytes]:
        """Those that it must follow. Give it one toolset's letters, oldest first."""
        earlier = (self._last[key] for key in letter.keys if key in self._last)
        after = sorted({call_hash for call_hash, first_key in earlier if first_key != letter.key})
        self._last |= dict.fromkeys(letter.keys, (letter.call_hash, None if after else letter.key))
        return after
