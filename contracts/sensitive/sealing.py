"""Sealing a call to a public key, with HPKE (RFC 9180). docs/reference/wire-format.md has the form.

What is sealed is the whole plain call, so a seal that is moved to another call is known by its id.
"""

import base64
import functools
import hmac
import secrets
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from ..messages import Call
from ..records import Malformed, call_digest, read_call, same_call

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)


class BadSeal(ValueError):
    """It can't be opened with the keys at hand, or is not its call's."""


def new_key() -> str:
    """A private key, or a secret for digests."""
    return _text(secrets.token_bytes(32))


def public_key(private: str) -> str:
    """Raises ValueError."""
    return _text(_private(private).public_key().public_bytes_raw())


def seal(plain: bytes, public: str, namespace: str) -> str:
    return f"{public}.{_text(_SUITE.encrypt(plain, _public(public), info=_info(namespace)))}"


def key_of(sealed: str) -> str:
    return sealed.partition(".")[0]


class Keys:
    """A namespace's private keys, and the secret of its digests, which outlasts them."""

    def __init__(self, namespace: str, private_keys: Iterable[str] = (), secret: str = "") -> None:
        self.namespace = namespace
        self.secret = secret
        self.private_keys = {public_key(each): each for each in private_keys}
        self._opening = functools.cache(_private)

    def unsealed(self, sealed: str) -> bytes:
        public, _, box = sealed.partition(".")
        if public not in self.private_keys:
            raise BadSeal("it is sealed to a key that this namespace does not have")
        key = self._opening(self.private_keys[public])
        try:
            return _SUITE.decrypt(_bytes(box), key, info=_info(self.namespace))
        except (InvalidTag, ValueError):
            raise BadSeal("its seal is damaged, or was made for another namespace") from None

    def opened(self, call: Call) -> Call:
        """With its real arguments. Raises BadSeal."""
        inner = call
        while inner.sealed is not None:
            try:
                inner = read_call(self.unsealed(inner.sealed))
            except Malformed:  # whose message could quote a secret
                raise BadSeal("what is sealed in it is no call, or too large a one") from None
            if _name(inner) != _name(call):
                raise BadSeal("its seal was made for a call with another id, tool or principal")
        return call.model_copy(update={"arguments": inner.arguments, "digest": None})

    def digest(self, call: Call) -> str:
        """Equal where `same_call` was true of the plain calls."""
        assert self.secret
        return call.digest or call_digest(call, self.secret.encode())

    def same_call(self, first: Call, second: Call) -> bool:
        if first.digest or second.digest:
            return self.digest(first) == self.digest(second)
        return same_call(first, second)

    def keyed(self, fingerprint: int) -> int:
        """One from which no argument can be guessed."""
        assert self.secret
        digest = hmac.digest(self.secret.encode(), fingerprint.to_bytes(8, signed=True), "sha256")
        return int.from_bytes(digest[:8], signed=True)


def _name(call: Call) -> tuple[str | None, ...]:
    return call.id, call.tool, call.tenant, call.principal.id if call.principal else None


def _info(namespace: str) -> bytes:
    return f"toolrail {namespace}".encode()


def _private(text: str) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_bytes(text))


@functools.lru_cache(16)
def _public(text: str) -> X25519PublicKey:
    return X25519PublicKey.from_public_bytes(_bytes(text))


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)
