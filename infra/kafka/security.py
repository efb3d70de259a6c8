"""TLS and SASL, from the TOOLRAIL_KAFKA_* settings."""

import logging
import ssl
from typing import Any

from faststream.kafka.security import parse_security
from faststream.security import (
    BaseSecurity,
    SASLOAuthBearer,
    SASLPlaintext,
    SASLScram256,
    SASLScram512,
)

from ..errors import ToolrailError
from ..settings import Settings
from .tokens import Tokens

_BY_PASSWORD = {
    "PLAIN": SASLPlaintext,
    "SCRAM-SHA-256": SASLScram256,
    "SCRAM-SHA-512": SASLScram512,
}


class Security:
    def __init__(self, settings: Settings) -> None:
        _check(settings)
        self.mechanism = settings.kafka_sasl_mechanism
        self.tls = settings.kafka_tls
        if self.tls is None:  # so that no password travels in the clear by an oversight
            self.tls = bool(self.mechanism or settings.kafka_ca_file or settings.kafka_cert_file)
        self.tokens = Tokens(settings) if self.mechanism == "OAUTHBEARER" else None
        context = _context(settings) if self.tls else None
        self.for_faststream = BaseSecurity(context)
        if self.tokens:
            self.for_faststream = SASLOAuthBearer(context)
        elif self.mechanism and settings.kafka_username and settings.kafka_password:
            self.for_faststream = _BY_PASSWORD[self.mechanism](
                settings.kafka_username, settings.kafka_password.get_secret_value(), context
            )

    @property
    def for_aiokafka(self) -> dict[str, Any]:
        return parse_security(self.for_faststream) | {"sasl_oauth_token_provider": self.tokens}


def _check(settings: Settings) -> None:
    """Refuse a setting that would be ignored, or that lacks its partner."""

    def given(name: str) -> bool:
        return bool(getattr(settings, f"kafka_{name}"))

    def need(name: str, by: str) -> None:
        if given(by) and not given(name):
            raise ToolrailError(f"{_variable(by)} needs {_variable(name)} too.")

    need("cert_file", by="key_file")
    need("cert_file", by="key_password")
    need("token_url", by="token_scope")
    for name in ("username", "password", "token_file", "token_url", "token_function"):
        need("sasl_mechanism", by=name)
    oauth = settings.kafka_sasl_mechanism == "OAUTHBEARER"
    sources = given("token_file") + given("token_url") + given("token_function")
    if sources != oauth or (given("sasl_extensions") and not oauth):
        raise ToolrailError(
            "OAUTHBEARER, and no other mechanism, takes extensions, and one of "
            "TOOLRAIL_KAFKA_TOKEN_FILE, TOOLRAIL_KAFKA_TOKEN_URL and TOOLRAIL_KAFKA_TOKEN_FUNCTION."
        )
    for name in ("username", "password"):
        need(name, by="token_url" if oauth else "sasl_mechanism")
    for name in ("ca_file", "cert_file"):
        if given(name) and settings.kafka_tls is False:
            raise ToolrailError(f"{_variable(name)} is set, but TOOLRAIL_KAFKA_TLS is false.")


def _variable(name: str) -> str:
    return f"TOOLRAIL_KAFKA_{name.upper()}"


def _context(settings: Settings) -> ssl.SSLContext:
    ca, cert, key = (
        path and path.expanduser()
        for path in (settings.kafka_ca_file, settings.kafka_cert_file, settings.kafka_key_file)
    )
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise ToolrailError(
            f"TOOLRAIL_KAFKA_CA_FILE must name a PEM file of certificates ({error.strerror})."
        ) from None
    if cert:
        password = settings.kafka_key_password
        try:  # with no password at all, OpenSSL would ask the terminal for one
            context.load_cert_chain(cert, key, password.get_secret_value() if password else "")
        except OSError as error:
            raise ToolrailError(
                "TOOLRAIL_KAFKA_CERT_FILE and TOOLRAIL_KAFKA_KEY_FILE must name the PEM files of a "
                "certificate and its key, and TOOLRAIL_KAFKA_KEY_PASSWORD must open an encrypted "
                f"key ({error.strerror})."
            ) from None
    return context


def _holds_no_secret(record: logging.LogRecord) -> bool:
    """At DEBUG aiokafka logs each request whole, also those with a password or a token."""
    return not any(type(each).__name__.startswith("SaslAuthenticate") for each in record.args or ())


logging.getLogger("aiokafka.conn").addFilter(_holds_no_secret)
