"""/metrics, /healthz and /readyz, from threads, so that they answer for a blocked event loop."""

import json
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from ..errors import ToolrailError

POLL_SECONDS = 0.1  # how soon it stops
CLIENT_SECONDS = 10  # a silent client must not keep its thread

Problems = Callable[[], list[str]]


class Endpoint(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(
        self, host: str, port: int, registry: CollectorRegistry, probes: dict[str, Problems]
    ) -> None:
        """A probe's path answers 200, or 503 if it has problems."""
        self.registry, self.probes = registry, probes
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise ToolrailError(
                f"Can't serve metrics on {host}, port {port} ({error.strerror}). "
                "Check TOOLRAIL_METRICS_HOST, and --metrics-port or TOOLRAIL_METRICS_PORT."
            ) from None
        threading.Thread(
            target=self.serve_forever, args=[POLL_SECONDS], name="toolrail-metrics", daemon=True
        ).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
    timeout = CLIENT_SECONDS

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # a probe that gave up
            return

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._answer(200, content_type, encode(self.server.registry))
        elif probe := self.server.probes.get(path):
            problems = probe()
            body = json.dumps({"ok": not problems, "problems": problems}) + "\n"
            self._answer(503 if problems else 200, "application/json", body.encode())
        else:
            paths = ", ".join(["/metrics", *self.server.probes])
            self._answer(404, "text/plain", f"The paths are: {paths}\n".encode())

    def _answer(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would fill the log."""
