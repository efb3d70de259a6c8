"""Results, notices and dead letters as records, redacted and addressed. No I/O."""

import base64
import functools
import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ...contracts.bounds import MAX_OUTPUT_BYTES
from ...contracts.messages import Applied, Call, DeadLetter, Error
from ...contracts.results import encode
from ...infra.kafka.names import Names
from ...infra.kafka.sending import Record
from ..core.call import UNREADABLE, OpenCall
from ..core.outcomes import Awaiting
from ..core.transition import Transition
from .redaction import Redaction

ANY_PARTITION = -1
MAX_LETTER_RECORD_BYTES = 64 * 1024  # a dead letter must fit in a record, whatever it is about

_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")


class Sender(NamedTuple):
    """Where one send of a call is answered. `echo` is a JSON object, of the fields it gets back."""

    topic: str
    partition: int
    echo: bytes

    def record(self, id: str, message: bytes) -> Record:
        value = b"%b,%b" % (message[:-1], self.echo[1:])
        return Record(self.topic, self.partition, id.encode(), value)


class Messages:
    def __init__(self, names: Names, toolset: str, redaction: Redaction) -> None:
        self._names = names
        self._toolset = toolset
        self._redaction = redaction

    def render(self, changes: Iterable[Transition], ledger_time: float | None = None) -> None:
        """Give each transition its result and its records, which stay the same if it is sent again.

        With the ledger's time, the archive can tell a plain success's result from its columns.
        """
        at = round(ledger_time or time.time(), 6)
        for change in changes:
            if change.records is not None:
                continue
            self._redaction.redact(change)
            call, records = change.call, []
            if change.status:
                result = change.result = self._result(change, at, bool(ledger_time))
                if call.tool != UNREADABLE:
                    records.append(self.sender(call.sent()).record(call.id, result))
                self._redaction.show_output(change)
                if change.status == "dead":
                    records.append(self._dead_letter(change, at))
                if call.parent and (parent := call.sent().step_of):
                    wake = encode({"v": 2, "id": call.id, "tool": "-", "wakes": call.parent.hex()})
                    topic = self._names.calls(parent.toolset)
                    records.append(Record(topic, parent.partition, call.id.encode(), wake))
            elif change.awaiting:
                change.request = self._request(change, change.awaiting)
                records.append(self.notice_to(self.sender(call.sent()), call.id, change.request))
            elif change.defers:
                until = datetime.fromtimestamp(at + change.delay, UTC)
                text = self.deferral(call, change.attempts, until)
                records.append(self.notice_to(self.sender(call.sent()), call.id, text))
            change.records = records

    def sender(self, call: Call) -> Sender:
        reply = call.reply
        topic, partition = self._names.results, ANY_PARTITION
        if reply:
            named = reply.topic
            if named and self._names.is_private(named) and _TOPIC.fullmatch(named):
                topic = named
            if reply.partition is not None and 0 <= reply.partition < 2**31:
                partition = reply.partition
        echo = {"run_id": call.run_id, "metadata": call.metadata, "reply": reply and vars(reply)}
        return Sender(topic, partition, encode(echo))

    def rejection(self, call: OpenCall, error: Error, *, applied: Applied | None) -> Record:
        """The answer to a send with a taken id or a bad token. It tells nothing of any call."""
        fields = self._about(call) | {
            "revision": 0,
            "status": "rejected",
            "applied": applied,
            "error": error,
            "attempts": 0,
            "finished_at": datetime.now(UTC),
            "output_omitted": False,
            "output": None,
        }
        return self.sender(call.sent()).record(call.id, encode(fields))

    def notice(
        self, call: OpenCall, kind: str, attempt: int, message: str, **more: object
    ) -> Record:
        """For the call's first sender."""
        text = self._notice(call, kind, attempt, message, **more)
        return self.notice_to(self.sender(call.sent()), call.id, text)

    def notice_to(self, sender: Sender, id: str, text: bytes) -> Record:
        return sender._replace(topic=self._names.notices_beside(sender.topic)).record(id, text)

    def deferral(self, call: OpenCall, attempt: int, until: datetime) -> bytes:
        message = "The call has started, and waits to hear how its work ends."
        return self._notice(call, "deferred", attempt, message, expires_at=until)

    def _result(self, change: Transition, at: float, is_ledger_time: bool) -> bytes:
        """As the ledger keeps it, with no echo. The view every_call gives a plain one alike."""
        call, output = change.call, change.output
        if output is not None and len(output) > MAX_OUTPUT_BYTES:
            output = None
        fields = {
            "v": 1,
            "id": call.id,
            "toolset": self._toolset,
            "tenant": call.tenant,
            "tool": call.tool,
            "key": call.key,
            "revision": change.revision,
            "status": change.status,
            "applied": change.applied,
            "error": change.error,
            "attempts": change.attempts,
            "finished_at": _iso_time(at),
            "output_omitted": change.status == "ok" and output is None,
        }
        usual = len(fields)
        if call.further_keys:
            fields["keys"] = call.keys
        if change.duplicate_of or change.cached:
            fields |= {"duplicate_of": change.duplicate_of, "cached": change.cached}
        if change.informed is not None:
            fields["informed"] = change.informed
        head = encode(fields)
        if is_ledger_time and output and len(fields) == usual and b"\\" not in head:
            change.is_plain, change.finished_at = True, at
        return b'%b,"output":%b}' % (head[:-1], output or b"null")

    def _dead_letter(self, change: Transition, at: float) -> Record:
        call, shown = change.call, self._redaction.record(change)
        letter = DeadLetter.model_validate(
            self._about(call)
            | {
                "revision": change.revision,
                "applied": change.applied,
                "error": change.error,
                "attempts": change.attempts,
                "finished_at": _iso_time(at),
                "record_base64": base64.b64encode(shown[:MAX_LETTER_RECORD_BYTES]).decode(),
                "record_bytes": call.size,
            }
        )
        return Record(self._names.dead_letters, ANY_PARTITION, call.id.encode(), encode(letter))

    def _request(self, change: Transition, ask: Awaiting) -> bytes:
        expires_at = datetime.now(UTC) + timedelta(seconds=change.delay)
        who = "someone other than the caller" if ask.autonomy == "escalate" else "someone"
        return self._notice(
            change.call,
            "awaiting_approval",
            change.attempts,
            f"The call waits for {who} to approve it.",
            preview=ask.preview,
            autonomy=ask.autonomy,
            expires_at=min(expires_at, change.call.sent().deadline or expires_at),
        )

    def _notice(
        self, call: OpenCall, kind: str, attempt: int, message: str, **more: object
    ) -> bytes:
        fields = {"kind": kind, "attempt": attempt, "message": message, "at": datetime.now(UTC)}
        return encode(self._about(call) | fields | more)

    def _about(self, call: OpenCall) -> dict[str, object]:
        return {
            "v": 1,
            "id": call.id,
            "toolset": self._toolset,
            "tenant": call.tenant,
            "tool": call.tool,
            "key": call.key,
            **({"keys": call.keys} if call.further_keys else {}),
        }


@functools.lru_cache(1)  # the results of a batch share it
def _iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"
