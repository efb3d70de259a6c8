import json

import pytest

from toolrail.ops.cli.callfile import read_calls
from toolrail.producers import Principal, ToolrailError

USE = '{"type": "tool_use", "id": "t", "name": "pay", "input": {"to": "Zoë\u2028", "cents": 5.0}}'
TWO = f"{USE}\n{USE}\n"


def ids(data):
    return [line.call.id for line in read_calls(data, None)]


def problems(data):
    with pytest.raises(ToolrailError, match="Nothing was sent") as raised:
        read_calls(data, None)
    return str(raised.value).splitlines()[1:]


def test_ids_survive_saving_the_file_again_but_not_editing_it():
    first = ids(TWO.encode())
    assert len(set(first)) == 2
    rewritten = json.dumps(json.loads(USE), sort_keys=True).replace("5.0", "5")
    for saved in (
        TWO.encode("utf-8-sig"),
        TWO.replace("\n", "\r").encode(),
        f"\n  {USE} \r\n\t\r\n{rewritten}".encode(),
        f"{USE}\n".encode("utf-8-sig") * 2,
    ):
        assert ids(saved) == first
    assert not set(first) & set(ids(TWO.replace("5.0", "6", 1).encode()))


def test_the_principal_option_is_for_calls_that_name_none():
    own = '{"id": "a", "tool": "pay", "principal": {"id": "own"}}'
    lines = read_calls(f"{own}\n{USE}".encode(), Principal(id="given"))
    assert [line.call.principal.id for line in lines] == ["own", "given"]


def test_every_unreadable_line_is_named():
    bad = {
        USE[:-2].encode(): "not JSON",
        USE.replace("\u2028", "").encode("latin-1"): "not UTF-8",
        USE.replace('"cents"', '"to"').encode(): "input.to is given more than once",
        b'{"tool": "pay"}': "id: Field required",
        b'{"id": "a", "tool": "pay", "v": 3}': "v: ",
        b'{"type": "function_call", "name": "a", "arguments": "", "status": "incomplete"}': "cut",
        b'{"role": "user"}': "no call",
        b"[1]": "no call",
        b"[" * 100_000: "deep",
    }
    wanted = enumerate(bad.values(), 1)
    for (number, words), problem in zip(wanted, problems(b"\n".join(bad)), strict=True):
        assert problem.startswith(f"line {number}: ")
        assert words in problem


def test_the_wrong_file_gets_a_short_answer():
    assert problems(b"a,b\n" * 5000)[20:] == ["and 4,980 more"]
    assert "Save the file as UTF-8" in problems(TWO.encode("utf-16"))[0]


def test_an_array_is_read_as_its_lines_would_be():
    pretty = json.dumps([json.loads(USE)] * 2, indent=2).replace("\n", "\r\n")
    for array in (f"[{USE}, {USE}]".encode(), pretty.encode("utf-8-sig")):
        assert ids(array) == ids(TWO.encode())
    assert ids(json.dumps(json.loads(USE), indent=2).encode()) == ids(USE.encode())
    assert ids(b" []\n") == []
    assert problems(f'[{USE}, {{"tool": "pay"}}]'.encode()) == ["call 2: id: Field required"]
    [cut] = problems(pretty[:-9].encode())
    assert cut.startswith("the array: it is not JSON (line ")
