"""Callers from an identity provider's tokens."""

import contextlib
from typing import Any

import jwt

from ...contracts.records import validate_call
from .caller import Caller
from .jwks import Jwks
from .settings import GatewaySettings

# No shared secrets: whoever could check such a token could also make one.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
SKEW_SECONDS = 5


class Jwts:
    def __init__(self, url: str, settings: GatewaySettings) -> None:
        self._settings = settings
        self._keys = Jwks(url)

    async def caller(self, token: str) -> Caller:
        """Raises ValueError, with the reason, for a token that is not valid."""
        settings = self._settings
        try:
            claims = await self._claims(token)
        except jwt.PyJWTError as error:
            raise ValueError(str(error)[:200]) from None
        audience = _claim(claims, settings.jwt_audience_claim)
        if settings.jwt_audience not in (audience if isinstance(audience, list) else [audience]):
            raise ValueError(f"Its {settings.jwt_audience_claim} is not this gateway's audience")
        tenant = _claim(claims, settings.jwt_tenant_claim)
        tenant = str(tenant) if type(tenant) is int else None if tenant == "" else tenant
        roles = _roles(_claim(claims, settings.jwt_roles_claim), tenant)
        fields = {"id": claims["sub"], "tenant": tenant, "roles": roles}
        principal = validate_call({"id": "-", "tool": "-", "principal": fields}).principal
        assert principal
        return Caller(principal=principal, roles=frozenset(principal.roles))

    async def _claims(self, token: str) -> dict[str, Any]:
        for key in await self._keys.named(jwt.get_unverified_header(token).get("kid")):
            with contextlib.suppress(jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                return jwt.decode(
                    token,
                    key,
                    algorithms=_ALGORITHMS,
                    issuer=self._settings.jwt_issuer,
                    leeway=SKEW_SECONDS,
                    options={"require": ["exp", "sub"], "verify_aud": False},
                )
        raise jwt.InvalidSignatureError("No key of the identity provider has signed it")


def _roles(claim: Any, tenant: Any) -> Any:
    if isinstance(claim, dict):
        # Zitadel lists under each role the organisations that have granted it.
        return [
            role
            for role, where in claim.items()
            if where is True or (isinstance(where, dict) and any(each == tenant for each in where))
        ]
    return claim.split() if isinstance(claim, str) else claim


def _claim(claims: Any, name: str) -> Any:
    """By its whole name, which may be a URL, or else by a path such as realm_access.roles."""
    if name in claims:
        return claims[name]
    for part in name.split("."):
        claims = claims.get(part) if isinstance(claims, dict) else None
    return claims
