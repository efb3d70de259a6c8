"""What ledgers and outside services already hold. A value here may be added, but never changed."""

import hashlib
from importlib.resources import files

from toolrail.contracts import Call
from toolrail.contracts.actions import fingerprint
from toolrail.contracts.records import call_digest, identify
from toolrail.contracts.tokens import Token
from toolrail.infra.ledger.migrate import migrations
from toolrail.infra.ledger.queries import Queries
from toolrail.tools import Context

MIGRATIONS = {
    "0001_ledger.sql": "c2e23d53ca462541",
    "0002_history.sql": "97cae764428bec84",
    "0003_tables.sql": "14907f5e7e6e423c",
    "0004_copy.sql": "066bc69b83492bf5",
    "0005_drop.sql": "ede9e87e195dcfe2",
    "0006_several_keys.sql": "a7576ad1245894e7",
    "0007_waiting.sql": "a5a06a191a39ca03",
    "0008_workflows.sql": "b522bcfb86d71568",
    "0009_feed.sql": "61ac7bd2398328be",
    "0010_sealing.sql": "b9f94d0923b510a8",
    "0011_failures.sql": "37fe40fac2fcce99",
}
FUNCTIONS = 11, "397e7fe86f35b02c"


def test_a_migration_is_never_edited():
    found = files("toolrail.infra.ledger").joinpath("migrations").iterdir()
    digests = {each.name: hashlib.sha256(each.read_text().encode()).hexdigest() for each in found}
    assert {name: digest[:16] for name, digest in digests.items()} == MIGRATIONS


def test_the_functions_change_only_with_a_migration():
    digest = hashlib.sha256(Queries("s").functions.encode()).hexdigest()[:16]
    assert (max(migrations()), digest) == FUNCTIONS, (
        "A ledger gets its functions anew only after a migration. If you have changed them, add a "
        "migration, if only an empty one, and then pin its number with the new digest."
    )


def test_an_action_keeps_its_fingerprint():
    assert fingerprint("refund", "acme", "u-7", {"b": [1.0, "é"], "a": None}) == 5172417629377827001


def test_a_call_keeps_the_digest_in_its_location():
    call = Call(id="1", tool="refund", principal={"id": "u-7"}, arguments={"b": [1.0, "é"], "a": 2})
    assert call_digest(call, b"secret") == "708cb96fef113b3247977831"


def test_a_completion_token_keeps_its_form():
    token = Token("pay", 3, bytes(range(16)))
    assert (
        token.signed(b"secret")
        == "pay.3.000102030405060708090a0b0c0d0e0f.c96384ad1cba6015306ac23f63bbd2ea"
    )


async def test_a_call_keeps_its_idempotency_key(fleet, tools):
    @tools.write(key=None, effect="idempotent")
    async def push(ctx: Context) -> str:
        return ctx.idempotency_key

    await fleet.serve(tools)
    result = await (await fleet.client()).call("push", id="é", principal={"tenant": "acme"})
    identity = fleet.namespace.encode() + identify("kit", "acme", "é")
    assert result.output == hashlib.sha256(identity).hexdigest()[:32]
