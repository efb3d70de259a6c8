import traceback

import pytest
from pydantic import BaseModel, RootModel, SecretStr
from typing_extensions import TypeAliasType

from tests.support.fleet import until
from toolrail.contracts.sensitive.redaction import Redactor, sensitive_names
from toolrail.tools import RetryPolicy, ToolError, TryAgain

Token = TypeAliasType("Token", SecretStr)
Tree = TypeAliasType("Tree", "list[Tree] | int")


def test_secrets_that_begin_alike_or_overlap_are_masked_whole():
    tokens = {"access": "eyJhbGciOiJI.access.long-signature", "refresh": "eyJhbGciOiJI.refresh.sig"}
    redactor = Redactor(["tokens", "pin"], {"tokens": tokens, "pin": "signature-77"})
    text = f"{tokens['refresh']} is not {tokens['access']}-77."
    assert redactor.text(text) == "[redacted] is not [redacted]."


def test_a_secret_is_found_behind_a_name_or_in_a_tuple():
    class Login(BaseModel):
        properties: str
        password: SecretStr

    class Arguments(BaseModel):
        alias: Token | None
        root: RootModel[SecretStr]
        pair: tuple[str, SecretStr]
        login: Login
        tree: Tree

    assert sensitive_names(Arguments.model_json_schema()) == {"alias", "root", "pair", "password"}


def redactor_of(pin, **others):
    return Redactor(["pin"], {"pin": pin, **others}, keys=["order:{order}"])


@pytest.mark.parametrize(
    ("pin", "others"),
    [
        ("737", {"order": "P-17370"}),
        (737, {"order": "P-737", "cents": 737, "to": {"street": "737 Main St", "737": [737]}}),
        ("e", {"order": "e", "note": "see e"}),
        ("order", {"order": "A"}),
        ("A-104-2030", {"order": "A-104-2030"}),
        ("https://hooks.example/secret", {"url": "https://hooks.example/public"}),
    ],
)
def test_a_coincidence_changes_no_other_argument(pin, others):
    redactor, shown = redactor_of(pin, **others), {"pin": "[redacted]", **others}
    assert redactor.arguments({"pin": pin, **others}) == shown
    assert redactor.value(others | {"pin": pin}) in (shown, "[redacted]")


@pytest.mark.parametrize(
    ("pin", "text", "masked"),
    [
        ("737", "No order P-17370, P-737 or p-17370.", None),
        ("737", "Paid $737.00, 0.737 and 27371.", None),
        ("ord", "The order was not recorded.", None),
        ("737", "PIN 737 is wrong for P-737.", "PIN [redacted] is wrong for P-737."),
        ("737", "?pin=737&a=1,737,2", "?pin=[redacted]&a=1,[redacted],2"),
        ("737", "pin737 x-737-y 737.0 failed", "[redacted] [redacted] [redacted] failed"),
        ("abc", r"'a\nabc'", r"'a\[redacted]'"),
        ("hunter2", "Basicahunter2b failed", "[redacted] failed"),
        ("500", "Can't pay 500 cents.", "[redacted]"),
        ("pin", "Wrong pin.", "[redacted]"),
        ("3", "Gave up after 3 attempts. The last said: no.", None),
        ("500", "Can't pay 500. It may work later.", "[redacted] It may work later."),
    ],
)
def test_a_mask_in_a_message_says_nothing_of_what_it_hides(pin, text, masked):
    assert redactor_of(pin, order="P-737", cents=500).text(text) == (masked or text)


def test_an_output_is_withheld_where_a_secret_equals_another_argument():
    redactor = redactor_of(737, cents=737)
    assert redactor.value({"cents": 737, "n": 17370}) == {"cents": 737, "n": 17370}
    assert redactor.value({"paid": 737, "n": 1}) == "[redacted]"
    assert redactor_of(737).value({"sent": 737, "n": 1}) == {"sent": "[redacted]", "n": 1}


def test_a_copy_of_a_long_secret_and_a_secret_in_json_text_are_masked():
    sent = {"pin": "hunter2", "note": "it is hunter2", "card": '{"PIN": 737, "n": 737}'}
    assert Redactor(["pin"], sent).arguments(sent) == {
        "pin": "[redacted]",
        "note": "it is [redacted]",
        "card": '{"PIN": "[redacted]", "n": 737}',
    }


def test_a_tracebacks_source_is_never_masked():
    for word in ("raise", "contracts", "line"):
        try:
            raise ValueError(word)
        except ValueError:
            told = traceback.format_exc()
        assert redactor_of(word).text(told) == told.replace(f": {word}\n", ": [redacted]\n")


def test_what_a_schema_says_of_invalid_arguments_is_never_masked():
    told = '- n: must be at most 9\n- unit: got "n", but expected "kg"\n- pin: got 9'
    redactor = Redactor(["pin"], {"pin": 9, "n": 10, "unit": "lb", "to": "kg"}, invalid=True)
    assert redactor.text(told) == told.replace("got 9", "got [redacted]")


def test_one_calls_secret_is_not_masked_in_anothers_order():
    joined = Redactor.joined([redactor_of("737"), redactor_of("x", order="P-737")])
    assert joined.text("737 opens P-737") == "[redacted] opens P-737"


async def test_what_is_shown_of_a_call_does_not_depend_on_its_secret(fleet, tools):
    @tools.write(
        key="order:{order}",
        sensitive=["cvv"],
        autonomy=lambda _, arguments, ctx: "confirm" if arguments["how"] == "ask" else "auto",
        retry=RetryPolicy(attempts=2, base=0),
    )
    async def pay(order: str, cents: int, cvv: str, how: str):
        if how == "pay":
            return {"order": order, "cents": cents, "receipt": f"for {order}"}
        told = f"The code {cvv} is wrong for {order}."
        raise ToolError("declined", told) if how == "refuse" else TryAgain(told)

    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()

    async def seen(cvv, how):
        id, sent = f"{how}{cvv}x", {"order": "P-17370-737", "cents": 58, "cvv": cvv, "how": how}
        pending = await client.submit("pay", sent, id=id)
        if how == "ask":

            async def waiting():
                return [each async for each in admin.approvals()]

            (approval,) = await until(waiting)
            await admin.deny(id, reason="Is it 737, 58, 2 or 914?")
        error, story = (await pending.result()).error, await admin.story(id)
        events = [event.detail for event in story.events]
        preview = approval.preview if how == "ask" else None
        return error and error.message, story.arguments, story.result.output, events, preview

    for how, cvvs in {"ask": ("737", "58"), "pay": ("737", "58"), "busy": ("737", "2")}.items():
        usual = await seen("914", how)
        assert [await seen(cvv, how) for cvv in cvvs] == [usual, usual]
    assert (await seen("737", "refuse"))[0] == "The code [redacted] is wrong for P-17370-737."


def test_a_secret_number_is_masked_as_it_was_written_and_as_a_float():
    redactor = Redactor(["salary"], '{"salary": 7310.50}')
    assert redactor.value(["7310.50", 7310.5]) == ["[redacted]", "[redacted]"]
