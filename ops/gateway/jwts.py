"""Callers from an identity provider's tokens."""

import asyncio
import logging
from typing import Any

import jwt

from ...contracts.records import validate_call
from .caller import Caller
from .link import not_sent
from .settings import GatewaySettings

log = logging.getLogger("toolrail")

# No shared secrets: whoever could check such a token could also make one.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
FETCH_SECONDS = 5
SKEW_SECONDS = 5


class Jwts:
    def __init__(self, url: str, settings: GatewaySettings) -> None:
        self._settings = settings
        self._keys = jwt.PyJWKClient(url, timeout=FETCH_SECONDS)

    async def caller(self, token: str) -> Caller:
        """Raises ValueError, with the reason, for a token that is not valid."""
        settings = self._settings
        try:
            claims = jwt.decode(
                token,
                await asyncio.to_thread(self._keys.get_signing_key_from_jwt, token),
                algorithms=_ALGORITHMS,
                issuer=settings.jwt_issuer,
                audience=settings.jwt_audience,
                leeway=SKEW_SECONDS,
                options={"require": ["exp", "sub"]},
            )
        except (jwt.PyJWKClientConnectionError, jwt.PyJWKSetError) as error:
            log.warning("can't read the keys at TOOLRAIL_JWKS_URL: %s", error)
            raise not_sent("The identity provider") from None
        except jwt.PyJWTError as error:
            raise ValueError(str(error)[:200]) from None
        roles = _claim(claims, settings.jwt_roles_claim)
        fields = {
            "id": claims["sub"],
            "tenant": None if (t := _claim(claims, settings.jwt_tenant_claim)) == "" else t,
            "roles": roles.split() if isinstance(roles, str) else roles,
        }
        principal = validate_call({"id": "-", "tool": "-", "principal": fields}).principal
        assert principal
        return Caller(principal=principal, roles=frozenset(principal.roles))


def _claim(claims: Any, name: str) -> Any:
    """By its whole name, which may be a URL, or else by a path such as realm_access.roles."""
    if name in claims:
        return claims[name]
    for part in name.split("."):
        claims = claims.get(part) if isinstance(claims, dict) else None
    return claims
