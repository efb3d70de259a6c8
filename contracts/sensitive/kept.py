"""What the ledger keeps of a call with secrets, and of one that was erased.

The record of the first kind has its seal, its `digest`, and arguments as operators may see them.
The seal stands first, where the ledger cuts it off once the call is done.
"""

import json
import re
from typing import Any

from ..bounds import MAX_DEPTH
from ..jsontext import deeper_than, dumps, quick_dumps
from ..messages import Call
from ..records import read_json
from ..results import stored_output, stored_result
from .redaction import Redactor

SEARCHED = b'{"is_searched":true,'  # begins a late result whose output was searched for secrets
ERASED = "[erased]"

_FIELDS = frozenset(Call.model_fields) - {"sealed", "digest"}  # another might hold a secret
_SHOWN = (
    b',"shown_output":"'  # last in a result, and as text, so that nothing inside can pass for it
)
_MALFORMED = re.compile(rb'\{(?:"sealed":"([^"]*)",)?"digest":"\w+","malformed":true[,}]')


def sealed_record(record: bytes, sealed: str | None, digest: str, shown: Any) -> bytes:
    """`record` is that of a call which can be read."""
    fields = {name: value for name, value in read_json(record).items() if name in _FIELDS}
    return _record(sealed, {"digest": digest} | fields | {"arguments": shown})


def malformed_record(sealed: str | None, digest: str, salvage: Call | None, shown: bytes) -> bytes:
    """`sealed` has the whole of the record, and `shown` is what may be seen of it."""
    fields: dict[str, Any] = {"digest": digest, "malformed": True}
    if salvage:
        echoed = salvage.model_dump(
            include={"id", "tool", "principal", "run_id", "metadata", "reply"}
        )
        fields |= echoed | (read_json(shown) if shown else {})
    return _record(sealed, fields)


def whole_seal(record: bytes) -> str | None:
    """That of a `malformed_record`, or "" once it is dropped. None for any other record."""
    found = _MALFORMED.match(record)
    return (found[1] or b"").decode(errors="replace") if found else None


def with_shown_output(result: bytes, output: bytes, redactor: Redactor) -> bytes:
    """Operators get this in place of an output with a secret, which nobody can find later."""
    value = stored_output(output)
    if deeper_than(value, MAX_DEPTH) or (masked := redactor.value(value)) == value:
        return result
    return b"%b%b%b}" % (result[:-1], _SHOWN, _json(_json(masked).decode())[1:])


def shown_output(result: bytes) -> bytes | None:
    sent = for_senders(result)
    return None if sent is result else json.loads(result[len(sent) + len(_SHOWN) - 2 : -1]).encode()


def for_senders(result: bytes) -> bytes:
    """Without what `with_shown_output` has added."""
    at = result.rfind(_SHOWN) if result.endswith(b'"}') else -1
    return result if at < 0 else result[:at] + b"}"


def erased_record(call: Call | None, digest: str) -> bytes:
    """Enough to know a resend."""
    if call is None:
        return b""
    who = call.principal and {"id": call.principal.id, "tenant": call.tenant}
    fields = {"digest": digest, "v": 2, "id": call.id, "tool": call.tool, "principal": who}
    step_of = call.step_of and call.step_of.model_dump()
    return _json(fields | {"run_id": call.run_id, "step_of": step_of, "arguments": ERASED})


def erased_result(result: bytes) -> bytes:
    fields = stored_result(for_senders(result))
    if error := fields["error"]:
        message = "The call's data has been erased, and this message with it."
        fields["error"] = error | {"message": message, "details": None}
    if fields.get("informed"):
        fields["informed"] = ERASED
    return _json(fields | {"output": None, "output_omitted": fields["status"] == "ok"})


def _record(sealed: str | None, fields: dict[str, Any]) -> bytes:
    return _json({"sealed": sealed} | fields if sealed else fields)


def _json(value: Any) -> bytes:
    return quick_dumps(value, MAX_DEPTH) or dumps(
        value, ensure_ascii=False, separators=(",", ":")
    ).encode(errors="backslashreplace")
