"""llama.cpp's server on loopback, with both SDKs pointed at it."""

import contextlib
import http.client
import os
import subprocess
import tempfile
import time
from pathlib import Path
from unittest import mock

from toolrail.infra.stack.ports import HOST, free_ports

from .downloads import MODEL, llama_server, weights

TURN_TOKENS = 160  # this model can repeat itself without end
START_SECONDS = 120


@contextlib.contextmanager
def serving(threads):
    program, model, port = llama_server(), weights(), free_ports(1)[0]
    command = [program, "--model", model, "--alias", MODEL, "--host", HOST, "--port", port]
    command += ["--jinja", "--chat-template-file", Path(__file__).with_name("chat.jinja")]
    command += ["--ctx-size", 8192, "--parallel", 1, "-n", TURN_TOKENS, "--temp", 0]
    # conda-forge's build has no instructions for 16-bit floats, and is half as fast with them.
    command += ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"]
    command += ["--threads", threads] if threads else []
    settings = {
        "OPENAI_BASE_URL": f"http://{HOST}:{port}/v1",
        "OPENAI_API_KEY": "unused",
        "ANTHROPIC_BASE_URL": f"http://{HOST}:{port}",
        "ANTHROPIC_API_KEY": "unused",
    }
    with (
        tempfile.NamedTemporaryFile(prefix="llama-server-", suffix=".log") as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log) as server,
        mock.patch.dict(os.environ, settings),
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not healthy(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"llama-server did not start.\n{Path(log.name).read_text()}")
                time.sleep(0.2)
            yield
        finally:
            server.kill()


def healthy(port):
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
