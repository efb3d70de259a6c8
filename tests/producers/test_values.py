"""The tool gets what the caller's values hold, and not what they would show."""

import dataclasses
from collections import deque
from datetime import date
from decimal import Decimal
from enum import Enum
from types import MappingProxyType
from typing import Annotated, Any
from uuid import UUID

import pydantic
import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from pydantic import (
    AliasChoices,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    computed_field,
    model_serializer,
)

from tests.support.script import Script, call
from toolrail.contracts.keys import partition_for
from toolrail.producers import Agent, NotSent
from toolrail.tools import Toolset

pytestmark = pytest.mark.asyncio(loop_scope="module")

PW = SecretStr("pw1")


class Login(BaseModel):
    password: SecretStr


class Hidden(BaseModel):
    model_config = ConfigDict(extra="allow")
    excluded: str = Field(default="", exclude=True)
    masked: Annotated[str, PlainSerializer(lambda _: "***")] = ""
    pin: Annotated[int, PlainSerializer(lambda _: "***")] = 0
    renamed: str = Field(default="", serialization_alias="shown")
    aliased: str = Field(default="", validation_alias=AliasChoices("given", "other"))
    blob: Base64Bytes = b""
    text: Json[Any] = None
    login: Login | None = None

    @computed_field
    def length(self) -> int:
        return len(self.masked)


class Masked(BaseModel):
    card: str

    @model_serializer
    def hide(self):
        return {"card": "****"}


@dataclasses.dataclass
class Plain:
    keys: list[SecretBytes]


@pydantic.dataclasses.dataclass
class Checked:
    token: SecretStr = Field(alias="Token", exclude=True)


class Colour(Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "seen"),
    [
        (PW, "pw1"),
        (SecretBytes(b"pw1"), "pw1"),
        (Secret[date](date(2030, 1, 2)), "2030-01-02"),
        (Secret[list[SecretStr]]([PW]), ["pw1"]),
        ([(PW,), deque([PW]), {PW}, iter([PW])], [["pw1"]] * 4),
        (MappingProxyType({PW: PW, Colour.RED: 1}), {"pw1": "pw1", "red": 1}),
        ({UUID(int=0): Login(password="pw1")}, {str(UUID(int=0)): {"password": "pw1"}}),
        (RootModel[list[SecretStr]](["pw1"]), ["pw1"]),
        (Masked(card="4242"), {"card": "4242"}),
        (Plain([SecretBytes(b"pw1")]), {"keys": ["pw1"]}),
        (Checked(Token="pw1"), {"Token": "pw1"}),
        (Decimal("12345678901234567890123456789012.890"), "12345678901234567890123456789012.890"),
        (frozenset("dcbae"), list("abcde")),
    ],
)
async def test_a_value_is_sent_as_what_it_holds(desk, value, seen):
    assert (await desk.client.call("echo", {"value": value})).output == seen


async def test_a_tool_gets_a_model_equal_to_the_callers(desk):
    toolset, got = Toolset("models", partitions=1), []

    @toolset.read
    async def take(value: Hidden) -> None:
        """Keep the value."""
        got.append(value)

    await desk.fleet.serve(toolset)
    login = Login(password="pw1")
    value = Hidden(
        excluded="a", masked="b", pin=7, renamed="c", given="d", blob="aGk=", login=login, more=1
    )
    assert (await desk.client.call("take", {"value": value})).error is None
    assert got == [value]


async def test_a_principal_metadata_and_a_key_are_not_masked(desk):
    who = {"attributes": {"token": PW}}
    result = await desk.client.call("whoami", principal=who, metadata={"token": PW})
    assert result.output["principal"]["attributes"] == result.metadata == {"token": "pw1"}

    result = await desk.client.call("append", {"page": SecretStr("routed")})
    topic = f"{desk.fleet.namespace}.{result.toolset}.calls"
    home = TopicPartition(topic, partition_for("page:routed", 12))
    async with AIOKafkaConsumer(bootstrap_servers=desk.fleet.kafka) as consumer:
        consumer.assign([home])
        await consumer.seek_to_end()
        consumer.seek(home, await consumer.position(home) - 1)
        assert (result.key, result.id.encode() in (await consumer.getone()).value) == (
            "page:routed",
            True,
        )


async def test_an_agent_sends_what_its_model_and_principal_hold(desk):
    model = Script([call("echo", value=Login(password="pw1")), call("whoami")])
    agent = Agent(model=model, client=desk.client)
    echo, who = (await agent.run("Go.", principal={"attributes": {"token": PW}})).results
    assert echo.output == {"password": "pw1"}
    assert who.output["principal"]["attributes"] == {"token": "pw1"}


async def test_what_would_be_changed_is_refused(desk):
    class Reading(BaseModel):
        level: float | None

    result = await desk.client.call("echo", {"value": Reading(level=float("nan"))})
    assert "NaN" in result.error.message
    with pytest.raises(NotSent, match="the same as text"):
        await desk.client.submit("echo", {"value": {Colour.RED: 1, "red": 2}})


async def test_a_file_of_calls_keeps_every_digit(desk):
    toolset = Toolset("prices", partitions=1)

    @toolset.read
    async def price(amount: Decimal) -> str:
        """Give the amount as text."""
        return str(amount)

    await desk.fleet.serve(toolset)
    line = b'{"id": "digits", "tool": "price", "arguments": {"amount": 12345678901234567.89}}'
    ran = await desk.fleet.cli("submit", "-", "--json", stdin=line)
    assert ran.json["output"] == "12345678901234567.89"
