"""A travel provider on loopback that misbehaves as real ones do."""

import itertools
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Reply = tuple[int, Any]


class Provider:
    def __init__(self) -> None:
        self.fares = {"F1": 8900, "F2": 12400}
        self.hotels = {"H1": 21000}
        self.bookings: dict[str, dict[str, Any]] = {}  # by idempotency key
        self.cancelled: set[str] = set()
        self._numbers = itertools.count(1)
        self.charges: dict[str, dict[str, Any]] = {}  # by idempotency key
        self.payment_requests = 0
        self.searches_overlapped = False
        self._first_searches = threading.Barrier(2, action=self._note_overlap)
        self._asked_again = threading.Event()

    def flights(self, request: dict[str, Any], key: str) -> Reply:
        self._be_slow()
        return 200, [{"fare_id": id, "cents": cents} for id, cents in self.fares.items()]

    def rooms(self, request: dict[str, Any], key: str) -> Reply:
        self._be_slow()
        return 200, [{"hotel_id": id, "cents": cents} for id, cents in self.hotels.items()]

    def book(self, request: dict[str, Any], key: str) -> Reply:
        self.fares.pop("F1", None)  # somebody else was quicker
        if not (cents := (self.fares | self.hotels | {"car": 4000}).get(request["offer"])):
            return 410, None
        new = {"booking_id": f"B{next(self._numbers)}", "cents": cents}
        return 200, self.bookings.setdefault(key, new)

    def cancel(self, request: dict[str, Any], key: str) -> Reply:
        self.cancelled.add(request["booking_id"])
        return 200, None

    def pay(self, request: dict[str, Any], key: str) -> Reply:
        ids = set(request["booking_id"].split("+")) - self.cancelled
        if request["cents"] != sum(
            b["cents"] for b in self.bookings.values() if b["booking_id"] in ids
        ):
            return 410, None
        self.payment_requests += 1
        receipt = self.charges.setdefault(key, {"receipt": f"R{len(self.charges) + 1}"} | request)
        if self.payment_requests == 1:
            self._asked_again.wait(60)  # it has taken the money, and says nothing
        self._asked_again.set()
        return 200, receipt

    def _be_slow(self) -> None:
        """The first search lasts until a second one comes, or for five seconds."""
        if not self.searches_overlapped:
            with suppress(threading.BrokenBarrierError):
                self._first_searches.wait(5)

    def _note_overlap(self) -> None:
        self.searches_overlapped = True


@contextmanager
def serving(provider: Provider) -> Iterator[str]:
    """Give the provider's URL."""
    names = "flights", "rooms", "book", "cancel", "pay"
    routes = {f"/{name}": getattr(provider, name) for name in names}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, body = routes[self.path](request, self.headers["Idempotency-Key"])
            with suppress(ConnectionError):  # the caller gave up
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
