"""A Responses server on loopback, which plays the turns that a page gives it.

A turn is the model's final text, or a list of calls as {"tool": ..., "arguments": {...}}.
"""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.model_apis import Responses, Says


def _response(turn):
    if isinstance(turn, str):
        return Responses().reply(Says(turn))
    calls = [("call_1", call["tool"], json.dumps(call["arguments"])) for call in turn]
    return Responses().reply(Says(calls=calls))


@contextlib.contextmanager
def scripted_model(turns):
    """Give the SDK's variables. Each request takes the first turn off the list.

    It runs in a thread, since a page's commands block the test's own.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if not turns:
                self.send_error(400, "The page has no turn left: add a `json model` block")
                return
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(_response(turns.pop(0))).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/v1"
            yield {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused", "no_proxy": "127.0.0.1"}
        finally:
            server.shutdown()
