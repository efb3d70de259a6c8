"""A payment provider on loopback. It has no idempotency keys: it charges for every request."""

import itertools
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

Reply = tuple[int, Any] | None  # None drops the connection
SETTLING_SECONDS = 0.5


class Provider:
    def __init__(self, webhook: str) -> None:
        self.charged = Counter[int]()  # by order
        self.dropped = 0
        self._webhook, self._requests = webhook, itertools.count(1)
        self._charges: dict[str, dict[str, str]] = {}  # by the shop's reference

    def charge(self, request: dict[str, Any]) -> Reply:
        """Of ten requests, it drops one before charging and two after, and never calls back."""
        number = next(self._requests)
        if number % 10 != 5:
            self._charges[request["reference"]] = {"id": f"ch_{number}", "state": "pending"}
            calls_back = number % 5 != 3
            threading.Timer(SETTLING_SECONDS, self._settle, [request, calls_back]).start()
            if calls_back:
                time.sleep(0.2)
                return 202, None
        self.dropped += 1
        return None

    def find(self, request: dict[str, Any]) -> Reply:
        return 200, self._charges.get(request["reference"])

    def _settle(self, request: dict[str, Any], calls_back: bool) -> None:
        charge = self._charges[request["reference"]]
        self.charged[request["order"]] += 1
        charge["state"] = "paid"
        if calls_back:
            with suppress(OSError):  # the shop has closed
                post(self._webhook, {"callback": request["callback"], "charge": charge["id"]})


def post(url: str, request: Any, timeout: float = 30) -> Any:
    connection = HTTPConnection(urlsplit(url).netloc, timeout=timeout)
    try:
        connection.request("POST", urlsplit(url).path, json.dumps(request))
        return json.load(connection.getresponse())
    finally:
        connection.close()


@contextmanager
def serving(**routes: Callable[[Any], Reply]) -> Iterator[str]:
    """Give the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            with suppress(ConnectionError, json.JSONDecodeError):  # the caller was killed
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if reply := routes[self.path.strip("/")](request):
                    self.send_response(reply[0])
                    self.end_headers()
                    self.wfile.write(json.dumps(reply[1]).encode())

        def log_message(self, *args: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
