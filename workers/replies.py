"""Results, notices and dead letters as records, addressed to those who wait for them."""

import base64
import re
from datetime import UTC, datetime
from typing import NamedTuple

from ..contracts.bounds import MAX_OUTPUT_BYTES
from ..contracts.messages import CONFLICT, Call, DeadLetter, Error
from ..infra.kafka.names import Names
from ..infra.kafka.sending import Record
from .endings import Ending
from .entry import Entry
from .output import encode

ANY_PARTITION = -1
MAX_LETTER_RECORD_BYTES = 64 * 1024  # a dead letter must fit in a record, whatever it is about

_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")


class Sender(NamedTuple):
    """Where one send of a call is answered. `echo` is a JSON object, of the fields it gets back."""

    topic: str
    partition: int
    echo: bytes

    def record(self, id: str, message: bytes) -> Record:
        return Record(self.topic, self.partition, id.encode(), message[:-1] + b"," + self.echo[1:])


class Replies:
    def __init__(self, names: Names, toolset: str) -> None:
        self._names = names
        self._toolset = toolset

    def sender(self, call: Call) -> Sender:
        reply = call.reply
        topic, partition = self._names.results, ANY_PARTITION
        if reply:
            if (
                reply.topic
                and self._names.is_private(reply.topic)
                and _TOPIC.fullmatch(reply.topic)
            ):
                topic = reply.topic
            if reply.partition is not None and 0 <= reply.partition < 2**31:
                partition = reply.partition
        echo = {"run_id": call.run_id, "metadata": call.metadata, "reply": reply and vars(reply)}
        return Sender(topic, partition, encode(echo))

    def result(self, ending: Ending) -> bytes:
        """The result as the ledger keeps it, with no echo. It is the same each time."""
        if ending.result is None:
            entry, output = ending.entry, ending.output
            sendable = output is not None and len(output) <= MAX_OUTPUT_BYTES
            fields = self._about(entry) | {
                "revision": entry.revision,
                "status": ending.status,
                "applied": ending.applied,
                "error": ending.error,
                "attempts": ending.attempts,
                "finished_at": datetime.now(UTC),
                "output_omitted": ending.status == "ok" and not sendable,
            }
            if ending.duplicate_of or ending.cached:
                fields |= {"duplicate_of": ending.duplicate_of, "cached": ending.cached}
            if ending.informed is not None:
                fields["informed"] = ending.informed
            body = output if output and sendable else b"null"
            ending.result = b'%b,"output":%b}' % (encode(fields)[:-1], body)
        return ending.result

    def conflict(self, entry: Entry) -> Record:
        """The answer to a send whose id belongs to another call. It tells nothing of that call."""
        fields = self._about(entry) | {
            "revision": 0,
            "status": "rejected",
            "applied": "no" if entry.writes else None,
            "error": Error(code="id_conflict", message=CONFLICT),
            "attempts": 0,
            "finished_at": datetime.now(UTC),
            "output_omitted": False,
            "output": None,
        }
        return self.sender(entry.sent()).record(entry.sent().id, encode(fields))

    def dead_letter(self, ending: Ending, shown: bytes) -> Record:
        """`shown` is the call's record, as far as operators may see it."""
        entry, record = ending.entry, ending.entry.record or b""
        assert ending.error
        letter = DeadLetter.model_validate(
            self._about(entry)
            | {
                "revision": entry.revision,
                "applied": ending.applied,
                "error": ending.error,
                "attempts": ending.attempts,
                "finished_at": datetime.now(UTC),
                "record_base64": base64.b64encode(shown[:MAX_LETTER_RECORD_BYTES]).decode(),
                "record_bytes": len(record),
            }
        )
        return Record(self._names.dead_letters, ANY_PARTITION, letter.id.encode(), encode(letter))

    def notice(self, entry: Entry, kind: str, attempt: int, message: str, **more: object) -> Record:
        """For the call's first sender."""
        text = self.notice_text(entry, kind, attempt, message, **more)
        return self.notice_to(self.sender(entry.sent()), entry.sent().id, text)

    def notice_text(
        self, entry: Entry, kind: str, attempt: int, message: str, **more: object
    ) -> bytes:
        fields = {"kind": kind, "attempt": attempt, "message": message, "at": datetime.now(UTC)}
        return encode(self._about(entry) | fields | more)

    def notice_to(self, sender: Sender, id: str, text: bytes) -> Record:
        return sender._replace(topic=self._names.notices_beside(sender.topic)).record(id, text)

    def _about(self, entry: Entry) -> dict[str, object]:
        return {
            "v": 1,
            "id": entry.sent().id,
            "toolset": self._toolset,
            "tenant": entry.tenant,
            "tool": entry.tool,
            "key": entry.key,
        }
