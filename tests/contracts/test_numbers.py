import copy
import json
import pickle
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType

from toolrail.contracts.actions import fingerprint
from toolrail.contracts.arguments.problems import InvalidArguments
from toolrail.contracts.jsontext import dumps, loads
from toolrail.contracts.records import read_call, same_call
from toolrail.tools import Toolset

LONG = "12345678901234567.89"
Money = TypeAliasType("Money", Decimal)


class Price(BaseModel):
    amount: Decimal


class Count(BaseModel):
    amount: int


def tool_taking(hint, key=None):
    async def pay(value):
        """Pay."""

    pay.__annotations__ = {"value": hint}
    toolset = Toolset("kit")
    toolset.write(key=key)(pay)
    return toolset.tools["pay"]


def record(arguments):
    return read_call(f'{{"id": "1", "tool": "pay", "arguments": {arguments}}}'.encode())


def bound(hint, text):
    """The value, which is the same from an object, from text, and from text in text."""
    tool, arguments = tool_taking(hint), f'{{"value": {text}}}'
    forms = arguments, json.dumps(arguments), json.dumps(json.dumps(arguments))
    first, *others = (tool.bind(record(form).arguments, None)[0]["value"] for form in forms)
    assert list(map(repr, others)) == [repr(first)] * 2
    return first


@pytest.mark.parametrize(
    "text", [LONG, "0.1000000000000000000001", "-1.00000000000000000001e30", "1e-400", "19.90"]
)
@pytest.mark.parametrize("hint", [Decimal, Money, Decimal | None, int | Decimal, str | Decimal])
def test_a_decimal_has_every_digit(hint, text):
    if hint == int | Decimal and "e30" in text:
        assert bound(hint, text) == Decimal(text)
    else:
        assert repr(bound(hint, text)) == repr(Decimal(text))


@pytest.mark.parametrize(
    ("hint", "text", "expected"),
    [
        (float | Decimal, LONG, Decimal(LONG)),
        (list[Money] | Money, f"[{LONG}]", [Decimal(LONG)]),
        (list[int] | list[Decimal], f"[{LONG}]", [Decimal(LONG)]),
        (dict[str, Decimal], f'{{"a": {LONG}}}', {"a": Decimal(LONG)}),
        (Count | Price, f'{{"amount": {LONG}}}', Price(amount=LONG)),
        (Price, json.dumps(f'{{"amount": {LONG}}}'), Price(amount=LONG)),
        (Annotated[Decimal, Field(lt=1)], "0." + "9" * 20, Decimal("0." + "9" * 20)),
        (float, LONG, float(LONG)),
        (int | float, "3.0000000000000000001", 3.0),
        (Annotated[float, Field(le=0.1)], "0.10000000000000001", 0.1),
        (float | Decimal, "19.90", 19.9),
        (int, "3.000", 3),
        (Any, "19.90", 19.9),
    ],
)
def test_a_number_suits_its_place(hint, text, expected):
    value = bound(hint, text)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("hint", "text", "words"),
    [
        (int, "3.0000000000000000001", "value: got 3.0000000000000000001, but expected an integer"),
        (int, "1e-400", "expected an integer"),
        (Annotated[Decimal, Field(le=1)], "1.00000000000000000001", "value: .* equal to 1"),
        (Annotated[Decimal, Field(decimal_places=2)], "1.00000000000000000001", "decimal places"),
        (Decimal, "1e-99999999999999999999", "too large an exponent"),
        (Decimal, "0." + "1" * 2000, "too many digits"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_number_is_never_rounded_until_it_fits(hint, text, words):
    with pytest.raises(InvalidArguments, match=words):
        bound(hint, text)


def test_a_key_is_never_made_of_a_rounded_number():
    with pytest.raises(ValueError, match="one spelling"):
        tool_taking(Decimal, key="{value}")
    with pytest.raises(InvalidArguments):
        tool_taking(int, key="{value}").bind('{"value": 7.00000000000000000001}', None)


def test_an_untyped_number_is_a_float_that_prints_every_digit():
    value = bound(Any, LONG)
    assert isinstance(value, float)
    assert {str(value), str(copy.deepcopy(value)), str(pickle.loads(pickle.dumps(value)))} == {LONG}


def test_text_is_written_as_it_was_read():
    text = f'{{"a": [{LONG}, 19.90, 0.1, "{LONG}"], "b": {{"c": 1e-400}}}}'
    assert dumps(loads(text)) == text


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (LONG, LONG + "0", True),
        (LONG, "1234567890123456789e-2", True),
        ("19.90", "19.9", True),
        ("12345678901234567891.0", "12345678901234567891", True),
        (LONG, "12345678901234567.88", False),
        (LONG, "12345678901234568", False),
        ("0.1", "0.1000000000000000000001", False),
    ],
)
def test_calls_are_compared_by_every_digit(first, second, same):
    one, other = record(f'{{"value": {first}}}'), record(json.dumps(f'{{"value": {second}}}'))
    assert same_call(one, other) == same
    for tool in (tool_taking(Decimal), tool_taking(Any)):
        actions = [tool.bind(each.arguments, None)[0] for each in (one, other)]
        assert (len({fingerprint("pay", None, None, each) for each in actions}) == 1) == same


@pytest.mark.parametrize("hint", [Decimal, float, Any, int | Decimal])
@pytest.mark.parametrize(
    "text", ["19.90", "100.00", "0.00", "-0.00", "0.00000000", "0.00000010", "1e2", f"{10**16}.00"]
)
def test_a_number_that_a_float_holds_has_the_action_of_that_float(hint, text):
    tool, arguments = tool_taking(hint), f'{{"value": {text}}}'
    read = tool.bind(arguments, None)[0], tool.bind(json.loads(arguments), None)[0]
    assert len({fingerprint("pay", None, None, each) for each in read}) == 1
