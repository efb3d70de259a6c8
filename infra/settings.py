"""Settings, from keyword arguments or TOOLRAIL_* variables."""

import logging
import os
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from .errors import ToolrailError
from .stack import Addresses, Stack

log = logging.getLogger("toolrail")

Seconds = Annotated[float, Field(gt=0, le=10 * 365 * 86_400)]
Mechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"],
    BeforeValidator(lambda name: str(name).strip().upper().replace("_", "-")),
]


class Settings(BaseSettings):
    """Where Kafka and the ledger are, and how to be let in."""

    model_config = SettingsConfigDict(
        env_prefix="TOOLRAIL_", env_ignore_empty=True, hide_input_in_errors=True
    )

    kafka: str | None = None
    """Brokers, as `host:port,host:port`. With neither address set, the local stack is used."""
    postgres: str | None = Field(default=None, repr=False)
    """The ledger, as a `postgresql://` URL. Producers don't need it."""
    # No dot, so that one namespace's topics can't be mistaken for another's.
    namespace: str = Field(default="toolrail", pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$")
    """Begins the names of topics and groups, and names the database schema."""
    home: Path = Field(default_factory=lambda: user_data_path("toolrail"))
    """Where the local stack keeps its data, and an agent its saved runs."""
    create: bool = True
    """Whether missing topics and tables are created, and an older ledger is migrated."""

    sealing_key: SecretStr | None = None
    """The private key that opens sealed calls, or several with commas between them, the newest
    first. Without it the key is kept in the ledger. Producers don't need it."""

    kafka_tls: bool | None = None
    """On if a CA, a certificate or a SASL mechanism is set. The broker's certificate and name are
    always checked."""
    kafka_ca_file: Path | None = None
    """A PEM file of the CAs to trust in place of the system's."""
    kafka_cert_file: Path | None = None
    """A PEM client certificate. It is read when the process starts."""
    kafka_key_file: Path | None = Field(default=None, repr=False)
    """Its key, unless that is in the certificate's file."""
    kafka_key_password: SecretStr | None = None
    """Opens an encrypted key."""
    kafka_sasl_mechanism: Mechanism | None = None
    """`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`. Kerberos is not supported."""
    kafka_username: str | None = None
    """The user, or with a token URL the OAuth client's id."""
    kafka_password: SecretStr | None = None
    """The password, or with a token URL the OAuth client's secret."""
    kafka_token_file: Path | None = Field(default=None, repr=False)
    """For `OAUTHBEARER`: a file with only the token, read for each new connection."""
    kafka_token_url: str | None = Field(default=None, repr=False)
    """For `OAUTHBEARER`: an `https://` endpoint for the client credentials grant. A token is used
    for half its life."""
    kafka_token_scope: str | None = None
    """The scope to ask that endpoint for."""
    kafka_token_function: str | None = None
    """For `OAUTHBEARER`: `MODULE:FUNCTION`, which returns a token for each new connection. For
    Amazon MSK, return `MSKAuthTokenProvider.generate_auth_token(region)[0]` from
    `aws-msk-iam-sasl-signer-python`."""
    kafka_sasl_extensions: str | None = None
    """For `OAUTHBEARER`: `NAME=VALUE,NAME=VALUE`, such as Confluent Cloud's `logicalCluster` and
    `identityPoolId`."""

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Read the settings. An option that is None falls back to its variable."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problems = (
                "".join(f"TOOLRAIL_{str(name).upper()}: " for name in problem["loc"])
                + problem["msg"].removeprefix("Value error, ")
                for problem in error.errors()
            )
            raise ToolrailError("; ".join(problems)) from None

    @classmethod
    def namespace_of(cls, given: str | None) -> str:
        """As `load` would find it, without reading every setting each time."""
        return _checked_namespace(given, os.environ.get("TOOLRAIL_NAMESPACE"))

    @property
    def kafka_servers(self) -> list[str]:
        servers = self.kafka or self._local.kafka
        if "://" in servers or "@" in servers:  # not repeated, for it may hold a password
            raise ToolrailError(
                "TOOLRAIL_KAFKA must look like HOST:PORT,HOST:PORT. TLS and SASL have settings "
                "of their own, such as TOOLRAIL_KAFKA_TLS and TOOLRAIL_KAFKA_SASL_MECHANISM."
            )
        return [server.strip() for server in servers.split(",")]

    @property
    def sealing_keys(self) -> list[str]:
        from ..contracts.sensitive.sealing import (
            public_key,  # which a command that needs none is spared
        )

        given = self.sealing_key.get_secret_value() if self.sealing_key else ""
        keys = given.replace(",", " ").split()
        try:
            _ = [*map(public_key, keys)]
        except ValueError:
            raise ToolrailError(
                "TOOLRAIL_SEALING_KEY must be 32 bytes in base64, as `toolrail sealing new-key` "
                "prints them, or several such keys with commas between them."
            ) from None
        return keys

    @property
    def postgres_url(self) -> str:
        return self.postgres or self._local.postgres

    @cached_property
    def _local(self) -> Addresses:
        if self.kafka or self.postgres:
            missing = "TOOLRAIL_POSTGRES" if self.kafka else "TOOLRAIL_KAFKA"
            raise ToolrailError(f"Set {missing} too, or neither address to use the local stack.")
        addresses = Stack(self.home).running()
        if addresses is None:
            raise ToolrailError(
                "No local stack is running. Run `toolrail up`, "
                "or set TOOLRAIL_KAFKA and TOOLRAIL_POSTGRES."
            )
        _say_once(self.home, addresses.kafka)
        return addresses


@cache
def _checked_namespace(given: str | None, variable: str | None) -> str:
    return Settings.load(namespace=given).namespace


@cache
def _say_once(home: Path, kafka: str) -> None:
    log.info("using the local stack in %s (Kafka at %s)", home, kafka)


class WorkerSettings(Settings):
    """How one worker process behaves. `Worker(toolset, slots=50)` takes each as a keyword too."""

    slots: int = Field(default=500, ge=1)
    """Attempts of each tool that one process runs at once. The reads of one key get a quarter, and
    at least 16."""
    connections: int = Field(default=20, ge=2)
    """Connections for `ctx.db`. Each `transactional` attempt holds one, up to three quarters of
    them. A worker opens up to 5 more for itself."""
    lease_seconds: Seconds = Field(default=10, ge=1)
    """How long a silent worker keeps its writes to outside services. It loses its partitions and
    its other attempts after three tenths of that, but not before 3 s. Brokers refuse less than 6
    unless `group.min.session.timeout.ms` is lowered."""
    drain_seconds: Seconds = 25
    """How long running attempts may take after SIGTERM. Keep it 5 s under the platform's grace
    period, which is 30 s in Kubernetes."""
    stuck_seconds: Seconds = 60
    """The process ends if a tool blocks the event loop, or outlives its time-out, for this long."""
    deploy_wait_seconds: Seconds = 300
    """How long a call waits on a worker that lacks its tool or version."""
    retention_seconds: Seconds = 7 * 86_400
    """The retention of a calls topic that the worker creates. An older record with an unknown id is
    a dead letter."""
    id_memory_seconds: Seconds = 14 * 86_400
    """How long after its end a call may be sent again. It must be more than the retention. The
    ledger keeps a call for the sum of the two."""
    metrics_port: int | None = Field(default=None, ge=1, le=65_535)
    """Where a worker or a relay serves `/metrics`, `/healthz` and `/readyz`."""
    metrics_host: str = "127.0.0.1"
    """The address for that port. It asks for no token, so open it only to a private network."""

    @model_validator(mode="after")
    def _ids_outlast_records(self) -> Self:
        if self.id_memory_seconds <= self.retention_seconds:
            raise ValueError(
                "TOOLRAIL_ID_MEMORY_SECONDS must be more than TOOLRAIL_RETENTION_SECONDS, "
                "or a record could outlive the memory of its id"
            )
        return self

    @property
    def keep_seconds(self) -> float:
        """Of a finished call. A resend that was in time may wait in Kafka for the retention."""
        return self.id_memory_seconds + self.retention_seconds
