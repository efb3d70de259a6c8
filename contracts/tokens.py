"""Completion tokens: the right to end one deferred call. Each says where its completion goes."""

import hmac
import re
from typing import NamedTuple, Self

from .sensitive.masking import MASK

BAD_TOKEN = "bad_token"  # the error code of a completion that names no call
NO_SUCH_TOKEN = (
    "The token is not that of any call in this namespace. Nothing was changed. "
    "Give ctx.completion_token exactly as the tool got it."
)

_FORM = re.compile(r"([A-Za-z0-9_-]{1,64})\.(0|[1-9][0-9]{0,8})\.([0-9a-f]{32})\.[0-9a-f]{32}")
_SIGNATURE = re.compile(r"(?<=[0-9]\.[0-9a-f]{32}\.)[0-9a-f]{32}")


def without_tokens(text: str) -> str:
    """A token goes in a callback's URL, and HTTP clients put URLs in their errors."""
    return _SIGNATURE.sub(MASK, text)


class Token(NamedTuple):
    toolset: str
    partition: int
    call_hash: bytes

    def signed(self, secret: bytes) -> str:
        """Providers keep these for as long as a call is deferred, so the form may never change."""
        text = f"{self.toolset}.{self.partition}.{self.call_hash.hex()}"
        return f"{text}.{hmac.digest(secret, text.encode(), 'sha256')[:16].hex()}"

    @classmethod
    def claimed(cls, text: str) -> Self | None:
        """What it says, which anyone could have written."""
        found = _FORM.fullmatch(text)
        return cls(found[1], int(found[2]), bytes.fromhex(found[3])) if found else None

    @classmethod
    def verified(cls, text: str, secret: bytes) -> Self | None:
        token = cls.claimed(text)
        return token if token and hmac.compare_digest(token.signed(secret), text) else None
