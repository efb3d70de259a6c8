"""Log lines for people and for machines, with the call and the trace that they are about."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from ...contracts.jsontext import printable

# The call's id, its tool and the attempt's number, in the task or thread that runs it.
running_call = ContextVar[tuple[str, str, int] | None]("running_call", default=None)


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:
        about = " ".join(f"{name}={value}" for name, value in _about().items() if name != "span_id")
        return printable(super().formatMessage(record) + (about and f" [{about}]"))

    def formatException(self, ei: Any) -> str:
        lines = super().formatException(ei).split("\n")
        return "\n".join(f"  {printable(line)}" for line in lines)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "pid": record.process,
            **_about(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)  # in ASCII, so that no control character gets through


def _about() -> dict[str, Any]:
    from opentelemetry import trace  # not before a line is logged: it would slow `--help`

    about = dict(zip(("call_id", "tool", "attempt"), running_call.get() or (), strict=False))
    if (span := trace.get_current_span().get_span_context()).is_valid:
        about |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
    return about
