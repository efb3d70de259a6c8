"""The gateway's settings."""

from typing import Self
from urllib.parse import quote, urlsplit

from pydantic import Field, field_validator, model_validator

from ...infra.settings import Settings
from .rates import limiter

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class GatewaySettings(Settings):
    """For `toolrail serve`."""

    gateway_rate: str = "500/s"
    """Each token's requests, at each gateway. A batch is one request."""
    metrics_host: str = "127.0.0.1"
    """The address for `--metrics-port`."""
    public_url: str | None = None
    """The gateway's address behind a proxy, such as `https://ops.example.com/toolrail`. Links, the
    login's cookie and MCP's OAuth discovery follow it."""
    runs: str | None = Field(default=None, repr=False)
    """The agents' store, as a folder or a PostgreSQL URL. With it the console shows their
    conversations, which are not redacted."""
    allowed_origins: str = ""
    """The origins of other web pages that may use MCP."""
    jwks_url: str | None = None
    """Your identity provider's keys. JWTs are refused unless this and the next two are set. The
    keys are read again after 5 minutes, and serve for a day while the provider is away."""
    jwt_issuer: str | None = None
    """The `iss` that a token must have."""
    jwt_audience: str | None = None
    """The audience that a token must have."""
    jwt_audience_claim: str = "aud"
    """For Cognito's access tokens, `client_id`."""
    jwt_tenant_claim: str = "tenant"
    """A claim's name, or a path with dots. A tenant may be an integer."""
    jwt_roles_claim: str = "roles"
    """Likewise, such as `realm_access.roles`. Of roles that name their organisations, as Zitadel's
    do, only the tenant's count."""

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
