import asyncio
import json
import logging
import os
import pty
import re

import pytest

from tests.support.fleet import TOOLRAIL
from toolrail.infra.telemetry.logs import JsonFormatter, TextFormatter, running_call

HOSTILE = "a\n12:00:00 ERROR \x1b[2J\x9b\ud800"


async def test_users_text_stays_text():
    running_call.set((HOSTILE, "tool", 1))
    error = ValueError(HOSTILE)
    fields = {"msg": "%s", "args": (HOSTILE,), "exc_info": (ValueError, error, None)}
    line = JsonFormatter().format(logging.makeLogRecord(fields))
    assert line.isascii()
    assert line.isprintable()
    assert json.loads(line)["message"] == json.loads(line)["call_id"] == HOSTILE
    assert HOSTILE in json.loads(line)["exception"]
    first, *rest = TextFormatter().format(logging.makeLogRecord(fields)).split("\n")
    assert first.endswith(" tool=tool attempt=1]")
    assert all(each.isprintable() for each in (first, *rest))
    assert [each[:2] for each in rest] == ["  ", "  "]


async def test_the_format_follows_the_terminal_unless_it_is_set():
    async def logged(format):
        mine, theirs = pty.openpty()
        env = os.environ | {"TOOLRAIL_LOG_FORMAT": format, "OTEL_TRACES_EXPORTER": "other"}
        process = await asyncio.create_subprocess_exec(*TOOLRAIL, "-x", env=env, stderr=theirs)
        await process.wait()
        first = os.read(mine, 4096).decode().splitlines()[0]
        os.close(mine), os.close(theirs)
        return first

    text, forced, wrong = await asyncio.gather(*map(logged, ("", "json", "xml")))
    assert re.match(r"\d\d:\d\d:\d\d WARNING no traces are exported", text)
    assert json.loads(forced)["level"] == "WARNING"
    assert wrong == "error: TOOLRAIL_LOG_FORMAT must be text or json."


@pytest.mark.parametrize(
    ("command", "start"),
    [("demo", r"\d\d:"), ("submit", r"\d\d:"), ("serve", "{"), ("worker", "{")],
)
async def test_through_a_pipe_only_a_service_logs_json(command, start):
    env = os.environ | {"TOOLRAIL_LOG_FORMAT": "", "OTEL_TRACES_EXPORTER": "other"}
    process = await asyncio.create_subprocess_exec(
        *TOOLRAIL, command, "--no-such-flag", env=env, stderr=asyncio.subprocess.PIPE
    )
    assert re.match(f"{start}.*no traces are exported", (await process.communicate())[1].decode())
