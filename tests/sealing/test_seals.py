import base64
import json

import pytest

from tests.sealing.vault import places_with
from tests.support.fleet import ROOT
from toolrail.contracts.records import read_call, validate_call
from toolrail.contracts.sensitive.sealing import BadSeal, Keys, new_key, public_key, seal
from toolrail.infra.errors import ToolrailError
from toolrail.infra.settings import Settings
from toolrail.tools import Toolset
from toolrail.workers import Worker

VECTORS = json.loads((ROOT / "docs/sealing-vectors.json").read_text())


@pytest.mark.parametrize("vector", VECTORS["calls"], ids=lambda vector: vector["case"])
def test_the_vectors(vector):
    keys = Keys(VECTORS["namespace"], [VECTORS["private_key"]])
    assert public_key(VECTORS["private_key"]) == VECTORS["sealing_key"]
    call = validate_call(vector["call"])
    if vector["is_refused"]:
        with pytest.raises(BadSeal):
            keys.opened(call)
    else:
        assert keys.unsealed(call.sealed).decode() == vector["plain"]
        assert keys.opened(call).arguments == json.loads(vector["plain"])["arguments"]


def test_no_changed_character_of_a_seal_gives_other_arguments():
    keys, plain = Keys("n", [private := new_key()]), b'{"id":"a","tool":"t","arguments":{"n":1}}'
    sealed, opened = seal(plain, public_key(private), "n"), []
    for at, old in enumerate(sealed):
        changed = sealed[:at] + ("B" if old == "A" else "A") + sealed[at + 1 :]
        try:
            opened.append(keys.opened(validate_call({"id": "a", "tool": "t", "sealed": changed})))
        except BadSeal:
            continue
    assert len(opened) <= 1  # the last digit of base64 may have bits to spare
    assert all(call.arguments == {"n": 1} for call in opened)


def test_hashes_depend_on_the_secret():
    call = read_call(b'{"id":"a","tool":"t","arguments":{"pin":"1234"}}')
    one, other = Keys("n", secret=new_key()), Keys("n", secret=new_key())
    assert one.digest(call) != other.digest(call)
    assert len({7, one.keyed(7), other.keyed(7)}) == 3


@pytest.mark.parametrize("form", ["{0}\r\n", " {0} , {1}", "{0}\n{1}\n"])
def test_keys_as_they_are_pasted(form):
    keys = new_key(), new_key()
    assert Settings(sealing_key=form.format(*keys)).sealing_keys[0] == keys[0]


@pytest.mark.parametrize("key", ["hunter2hunter2", "aGVsbG8=", "é" * 44])
def test_a_bad_key_is_named_and_not_repeated(key):
    with pytest.raises(ToolrailError, match="32 bytes in base64") as raised:
        _ = Settings(sealing_key=key).sealing_keys
    assert key not in str(raised.value)


def test_a_schedule_may_not_store_a_secret():
    def pay(card: str = ""):
        pass

    kit = Toolset("kit")
    kit.write(key=None, name="pay", sensitive=["card"])(pay)
    kit.schedule("plain", tool="pay", cron="0 3 * * *")
    Worker(kit, kafka="127.0.0.1:1", postgres="postgresql://127.0.0.1:1")
    kit.schedule("secret", tool="pay", cron="0 3 * * *", arguments={"card": "4111"})
    with pytest.raises(ToolrailError, match="secret of kit has a sensitive argument"):
        Worker(kit, kafka="127.0.0.1:1", postgres="postgresql://127.0.0.1:1")


def test_the_search_finds_what_is_only_encoded():
    plain = b'{"card": "4111222233334444"}'
    texts = {f"base64 {n}": base64.b64encode(b"x" * n + plain).decode() for n in range(3)}
    texts |= {"hex": f"\\x{plain.hex()}", "both": base64.b64encode(plain).hex()}
    assert places_with("4111222233334444", texts | {"clean": "0" * 40}) == sorted(texts)
