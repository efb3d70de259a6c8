"""Servers that are locked as in production: a broker, PostgreSQL and PgBouncer."""

import os
import shutil
import signal

import trustme
from cryptography.hazmat.primitives import serialization

from toolrail.infra.stack.account import hand_over, unprivileged
from toolrail.infra.stack.kafka import Kafka
from toolrail.infra.stack.ports import HOST, free_ports
from toolrail.infra.stack.postgres import Postgres
from toolrail.infra.stack.programs import postgres_binaries
from toolrail.infra.stack.server import Server

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
PASSWORD = "Hush9-hush"
USERS = ("owner", "worker", "producer", "gateway", "stranger")
_LOGIN = "org.apache.kafka.common.security"


class Certificates:
    def __init__(self, folder):
        ca, stranger = trustme.CA(), trustme.CA()
        client = ca.issue_cert("producer", common_name="producer")
        blobs = {
            "ca": ca.cert_pem,
            "server": ca.issue_cert(HOST).private_key_and_cert_chain_pem,
            "cert": client.cert_chain_pems[0],
            "key": client.private_key_pem,
            "other_ca": stranger.cert_pem,
            "other_cert": stranger.issue_cert("producer").private_key_and_cert_chain_pem,
        }
        for name, blob in blobs.items():
            blob.write_to_path(path := folder / f"{name}.pem")
            setattr(self, name, path)
        self.server.chmod(0o600)
        hand_over(self.server)


class LockedKafka(Kafka):
    """`sasl` and `mutual` need TLS and ACLs. `address` is for the tests' own set-up."""

    format_options = tuple(
        f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]"
        for bits in (256, 512)
        for user in USERS
    )

    def __init__(self, folder, certificates):
        controller, sasl, mutual = free_ports(3)
        self.sasl, self.mutual = f"{HOST}:{sasl}", f"{HOST}:{mutual}"
        users = " ".join(f'user_{user}="{PASSWORD}"' for user in USERS)
        logins = {
            "plain": f"plain.PlainLoginModule required {users}",
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker"',
        }
        properties = {
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "SASL:SASL_SSL,MUTUAL:SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "ssl.principal.mapping.rules": "RULE:^CN=([^,]*).*$/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": ",".join(logins).upper(),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "connections.max.reauth.ms": 3_600_000,  # a session then ends with its token too
            "super.users": "User:ANONYMOUS",
        }
        for mechanism, login in logins.items():
            properties[f"listener.name.sasl.{mechanism}.sasl.jaas.config"] = f"{_LOGIN}.{login};"
        super().__init__(folder, voters={1: controller}, properties=properties)
        folder.mkdir()
        (folder / "server.pem").write_bytes(_as_pkcs8(certificates.server.read_bytes()))

    def _configure(self, port, *, data):
        listeners = f"PLAINTEXT://{HOST}:{port},SASL://{self.sasl},MUTUAL://{self.mutual}"
        self._properties["advertised.listeners"] = listeners
        self._properties["listeners"] = f"{listeners},CONTROLLER://{HOST}:{self._voters[1]}"
        return super()._configure(port, data=data)


def _as_pkcs8(pem):
    """Java reads no other form of a key."""
    key = serialization.load_pem_private_key(pem, None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    chain = pem[pem.index(b"-----BEGIN CERTIFICATE") :]
    return key.private_bytes(*form, serialization.NoEncryption()) + chain


class LockedPostgres(Postgres):
    """Takes nothing but TLS."""

    def __init__(self, folder, certificates):
        super().__init__(folder)
        self._pem = certificates.server

    def _prepare(self, port, tag):
        command = super()._prepare(port, tag)
        (self.data / "pg_hba.conf").write_text(f"hostssl all all {HOST}/32 scram-sha-256\n")
        return [*command, "--ssl=on", f"--ssl_cert_file={self._pem}", f"--ssl_key_file={self._pem}"]


class PgBouncer(Server):
    """Hands each transaction to another session, so that nothing works by luck."""

    name = "PgBouncer"
    stop_signal = signal.SIGQUIT

    def __init__(self, folder, certificates, postgres, users):
        super().__init__(folder)
        self._pem, self._postgres, self._users = certificates.server, postgres, users

    def _prepare(self, port, tag):
        users, config = self.folder / "users.txt", self.folder / f"{tag}.ini"
        users.write_text("".join(f'"{user}" "{PASSWORD}"\n' for user in self._users))
        config.write_text(f"""
[databases]
* = host={HOST} port={self._postgres.port}
[pgbouncer]
listen_addr = {HOST}
listen_port = {port}
unix_socket_dir =
pool_mode = transaction
server_round_robin = 1
auth_type = scram-sha-256
auth_file = {users}
server_tls_sslmode = require
client_tls_sslmode = require
client_tls_cert_file = {self._pem}
client_tls_key_file = {self._pem}
""")
        hand_over(users, config)
        return [*unprivileged(config, postgres_binaries(None)), PGBOUNCER, config]

    def _serves(self, launch):
        return "process up" in self.log.read_text()
