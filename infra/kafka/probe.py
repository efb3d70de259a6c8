"""A first connection, to learn why Kafka refuses one: aiokafka's clients only log the cause."""

import contextlib
import os
import ssl

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection, collect_hosts
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import InitProducerIdRequest

from ..errors import Unreachable
from ..settings import Settings
from .aiokafka_fixes import create_conn
from .security import Security

_BAD_TOKEN = "It refused the OAUTHBEARER token. Check its expiry, issuer and audience."


async def probe(address: str, security: Security, *, ordered: bool) -> None:
    """Also since FastStream would drop, unclosed, a producer that can't connect."""
    failures = []
    for host, port, _ in collect_hosts(address):
        try:
            connection = await create_conn(host, port, **security.for_aiokafka)
            with contextlib.closing(connection):
                await _converse(connection, security, ordered)
            return
        except (errors.KafkaError, OSError) as error:
            failures.append(error)
    for failure in failures:
        if cause := _cause(failure, security):
            raise Unreachable(f"Can't reach Kafka at {address}. {cause}{_strays()}")
    raise failures[0]


async def _converse(connection: AIOKafkaConnection, security: Security, ordered: bool) -> None:
    metadata = await connection.send(MetadataRequest([]))
    # aiokafka overlooks that a token was refused, and the broker then answers with nothing.
    if security.tokens and not metadata.brokers:
        raise Unreachable(_BAD_TOKEN)
    if ordered:  # such a producer needs an id, which only a user who may write can get
        answer = await connection.send(InitProducerIdRequest(None, 0))
        if answer.error_code == errors.ClusterAuthorizationFailedError.errno:
            raise Unreachable(
                "Its ACLs give this user Write on no topic. See docs/guides/deploy.md."
            )


def _cause(error: Exception, security: Security) -> str | None:
    match error:
        case Unreachable():
            return str(error)
        case ssl.SSLCertVerificationError():
            return (
                f"Its certificate is not trusted ({error.verify_message}). "
                "Check TOOLRAIL_KAFKA_CA_FILE, and the host's name in TOOLRAIL_KAFKA."
            )
        case errors.UnsupportedSaslMechanismError():
            return f"It does not offer {security.mechanism}. Check TOOLRAIL_KAFKA_SASL_MECHANISM."
        case errors.IllegalSaslStateError():
            return "That port takes no SASL. Unset TOOLRAIL_KAFKA_SASL_MECHANISM."
        case errors.SaslAuthenticationFailed() if security.tokens:
            return _BAD_TOKEN
        case errors.SaslAuthenticationFailed():
            return (
                f"It refused the user name or password for {security.mechanism}. "
                "Check TOOLRAIL_KAFKA_USERNAME and TOOLRAIL_KAFKA_PASSWORD."
            )
        case errors.KafkaError() | ssl.SSLError() | ConnectionResetError():
            return f"It hung up, as it does when {', or when '.join(_suspects(security))}."
    return None


def _suspects(security: Security) -> list[str]:
    """A broker gives no reason for these."""
    suspects = [] if security.mechanism else ["it wants SASL (TOOLRAIL_KAFKA_SASL_MECHANISM)"]
    if not security.tls:
        return ["it wants TLS (TOOLRAIL_KAFKA_TLS=true)", *suspects]
    return [
        *suspects,
        "it wants a client certificate that it trusts (TOOLRAIL_KAFKA_CERT_FILE)",
        "that port has no TLS (TOOLRAIL_KAFKA_TLS=false)",
    ]


def _strays() -> str:
    """Other clients' names for these settings are an easy mistake."""
    known = {f"TOOLRAIL_{name.upper()}" for name in Settings.model_fields}
    strays = sorted(
        name for name in os.environ.keys() - known if name.startswith("TOOLRAIL_KAFKA_")
    )
    return f" These are no settings, and were ignored: {', '.join(strays)}." if strays else ""
