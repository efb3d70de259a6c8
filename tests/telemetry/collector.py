"""An OTLP/HTTP collector on loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(owner):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in owner.attributes}


@contextlib.contextmanager
def collector():
    """Gives `url`, and what has come: `bodies`, and `spans` as (service, span)."""
    got = SimpleNamespace(bodies=[], spans=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            got.bodies.append(body)
            for each in ExportTraceServiceRequest.FromString(body).resource_spans:
                service = attributes(each.resource)["service.name"]
                got.spans += [(service, s) for scope in each.scope_spans for s in scope.spans]
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        got.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield got
        finally:
            server.shutdown()
