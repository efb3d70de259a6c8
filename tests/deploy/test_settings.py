import pytest

from toolrail.infra.errors import ToolrailError
from toolrail.infra.kafka.security import Security
from toolrail.infra.settings import Settings

SCRAM = {"sasl_mechanism": "SCRAM-SHA-256", "username": "u", "password": "hush"}
OAUTH = SCRAM | {"sasl_mechanism": "OAUTHBEARER"}


def security(given):
    return Security(Settings.load(**{f"kafka_{name}": value for name, value in given.items()}))


@pytest.mark.parametrize(
    ("given", "protocol"),
    [
        ({}, "PLAINTEXT"),
        ({"tls": "True"}, "SSL"),
        (SCRAM, "SASL_SSL"),
        (SCRAM | {"tls": "off"}, "SASL_PLAINTEXT"),
    ],
)
def test_a_password_travels_in_the_clear_only_on_request(given, protocol):
    assert security(given).for_aiokafka["security_protocol"] == protocol


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"sasl_mechanism": "GSSAPI"}, "TOOLRAIL_KAFKA_SASL_MECHANISM: .*'SCRAM-SHA-512'"),
        ({"password": "hush"}, "needs TOOLRAIL_KAFKA_SASL_MECHANISM"),
        (SCRAM | {"password": None}, "needs TOOLRAIL_KAFKA_PASSWORD"),
        (SCRAM | {"token_file": "t"}, "OAUTHBEARER, and no other"),
        (OAUTH, "one of TOOLRAIL_KAFKA_TOKEN_FILE"),
        (
            OAUTH | {"token_function": "no.such:thing", "username": "", "password": ""},
            "MODULE:FUNC",
        ),
        (OAUTH | {"token_url": "https://hush", "sasl_extensions": "pool"}, "NAME=VALUE"),
        (OAUTH | {"token_url": "ftp://hush"}, "must begin with https"),
        ({"key_file": "k"}, "needs TOOLRAIL_KAFKA_CERT_FILE"),
        ({"ca_file": "ca.pem", "tls": False}, "TOOLRAIL_KAFKA_TLS is false"),
        ({"ca_file": "none.pem"}, "TOOLRAIL_KAFKA_CA_FILE .*No such file"),
        ({"ca_file": __file__}, "TOOLRAIL_KAFKA_CA_FILE must name a PEM"),
        ({"cert_file": __file__, "key_file": "hush"}, "TOOLRAIL_KAFKA_KEY_FILE must name"),
    ],
)
def test_a_wrong_setting_is_named(given, cause):
    with pytest.raises(ToolrailError, match=cause) as caught:
        security(given)
    assert "hush" not in str(caught.value)


def test_a_url_for_kafka_is_refused_and_not_repeated():
    with pytest.raises(ToolrailError, match="HOST:PORT") as caught:
        _ = Settings.load(kafka="SASL_SSL://u:hush@localhost:9093").kafka_servers
    assert "hush" not in str(caught.value)


async def test_a_token_file_holds_one_token(tmp_path):
    file = tmp_path / "token"
    tokens = security({"sasl_mechanism": "OAUTHBEARER", "token_file": file}).tokens
    file.write_text("hush.hush.\r\n", "utf-8-sig")
    assert await tokens.token() == "hush.hush."
    for content in (b"", b"Bearer hush", "hush".encode("utf-16")):
        file.write_bytes(content)
        with pytest.raises(ToolrailError, match="TOOLRAIL_KAFKA_TOKEN_FILE must hold one token"):
            await tokens.token()
