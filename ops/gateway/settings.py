"""The gateway's settings. docs/gateway.md describes them."""

from typing import Self
from urllib.parse import quote, urlsplit

from pydantic import Field, field_validator, model_validator

from ...infra.settings import Settings
from .rates import limiter

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class GatewaySettings(Settings):
    gateway_rate: str = "500/s"
    metrics_host: str = "127.0.0.1"
    public_url: str | None = None
    runs: str | None = Field(default=None, repr=False)
    allowed_origins: str = ""
    jwks_url: str | None = None
    jwt_issuer: str | None = None
    jwt_audience: str | None = None
    jwt_audience_claim: str = "aud"
    jwt_tenant_claim: str = "tenant"
    jwt_roles_claim: str = "roles"

    @property
    def prefix(self) -> str:
        """The path that a proxy takes off."""
        return quote(urlsplit(self.public_url or "").path.rstrip("/"), safe="/%")

    @property
    def origins(self) -> set[str]:
        """Those of the pages that may use MCP."""
        urls = map(
            urlsplit, [self.public_url or "", *self.allowed_origins.replace(",", " ").split()]
        )
        return {f"{url.scheme}://{url.netloc}".lower() for url in urls if url.netloc}

    @field_validator("public_url", "allowed_origins")
    @classmethod
    def _are_urls(cls, text: str | None) -> str | None:
        for url in map(urlsplit, (text or "").replace(",", " ").split()):
            if url.scheme not in ("http", "https") or not url.netloc or url.query or url.fragment:
                raise ValueError("write it like https://tools.example.com")
        return text

    @field_validator("gateway_rate")
    @classmethod
    def _is_a_rate(cls, rate: str) -> str:
        limiter(rate)
        return rate

    @model_validator(mode="after")
    def _jwts_can_be_checked(self) -> Self:
        needed = self.jwks_url, self.jwt_issuer, self.jwt_audience
        if any(needed) and not all(needed):
            raise ValueError(
                "JWTs need TOOLRAIL_JWKS_URL, TOOLRAIL_JWT_ISSUER and TOOLRAIL_JWT_AUDIENCE"
            )
        url = urlsplit(self.jwks_url or "https://")
        if url.scheme != "https" and not (url.scheme == "http" and url.hostname in _LOOPBACK):
            raise ValueError("TOOLRAIL_JWKS_URL must begin with https://")
        return self
