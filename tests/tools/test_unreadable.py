"""What a worker writes, every reader can read."""

import json
import math

import pytest
from pydantic import BaseModel

from tests.gateway.front import Front
from toolrail.producers import ToolrailError
from toolrail.tools import ToolError


class Reading(BaseModel, ser_json_inf_nan="constants"):
    value: float


LONGEST = -(10**4300 - 1)
OMITTED = {
    "long": math.factorial(2000),
    "nested": {"n": [-(10**4300)]},
    "large": ["x" * 600_000, 10**4300],
}
SENT = {
    "longest": (LONGEST, LONGEST),
    "digits": ("1" * 5000, "1" * 5000),
    "constants": ([Reading(value=-math.inf), "NaN"], [{"value": "-Infinity"}, "NaN"]),
}


def strictly(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture
async def client(fleet, tools):
    @tools.write(key="{kind}", dedupe=600)
    async def make(kind: str, how: str = "return"):
        value = OMITTED[kind] if kind in OMITTED else SENT[kind][0]
        if how == "return":
            return value
        raise ToolError("no", "No.", details=value) if how == "refuse" else OSError

    await fleet.serve(tools)
    return await fleet.client()


async def test_outputs_and_details(fleet, client):
    admin, front = await fleet.admin(), await Front(fleet).open()
    http = await front.key("operate")
    for kind in [*OMITTED, *SENT]:
        value = None if kind in OMITTED else SENT[kind][1]
        refused = await client.call("make", {"kind": kind, "how": "refuse"})
        assert (refused.error.code, refused.error.details) == ("no", value)
        results = [
            await client.call("make", {"kind": kind}, id=kind),
            await client.call("make", {"kind": kind}, id=kind),
            repeat := await client.call("make", {"kind": kind}),
            (await admin.story(kind)).result,
        ]
        assert repeat.duplicate_of == kind
        shown = strictly((await http.get(f"/v1/calls/kit/{kind}")).text)
        for each in (shown, *map(vars, results)):
            assert (each["applied"], each["output"]) == ("yes", value)
            assert each["output_omitted"] == (kind in OMITTED)
    ran = await fleet.cli("calls", "show", "long")
    assert "more than 4,300 digits" in ran.out
    json.dumps(await fleet.dump("results"), allow_nan=False)


async def test_the_longest_number_in_metadata_is_echoed(client):
    result = await client.call("make", {"kind": "digits"}, metadata={"n": LONGEST})
    assert result.metadata == {"n": LONGEST}


async def test_an_operator_can_not_resolve_with_such_an_output(fleet, client):
    await client.call("make", {"kind": "long", "how": "fail"}, id="dead")
    with pytest.raises(ToolrailError, match="4,300 digits"):
        await (await fleet.admin()).resolve("dead", applied=True, output=OMITTED["long"])


async def test_a_long_number_that_an_earlier_release_stored(fleet, client):
    await client.call("make", {"kind": "digits"}, id="old")
    await fleet.sql(
        """UPDATE {schema}.finished
        SET output = convert_to(replace(convert_from(output, 'UTF8'), $1, $2), 'UTF8')""",
        *(f'"{"1" * 5000}"', "1" * 5000),
    )
    repeat = await client.call("make", {"kind": "digits"})
    for result in ((await (await fleet.admin()).story("old")).result, repeat):
        assert (result.applied, result.output, result.output_omitted) == ("yes", None, True)
    assert repeat.duplicate_of == "old"
