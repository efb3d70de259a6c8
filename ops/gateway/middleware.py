"""What every request passes before a route sees it."""

import contextlib
import time

from fastapi import Request
from opentelemetry import context, propagate
from prometheus_client import Counter, Histogram
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...contracts.bounds import MAX_CALL_BYTES
from .gateway import Gateway
from .problems import Problem, problem_of
from .routes import mcp

MAX_BATCH_BYTES = 8 * MAX_CALL_BYTES
BATCH_PATH = "/v1/calls/batch"
GUARDED = ("/v1", "/metrics")

_METHODS = ("GET", "HEAD", "POST", "DELETE")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "script-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Middleware:
    """Checks the token of the guarded paths, so that no route can forget to. Bounds each body."""

    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app, self._gateway, registry = app, gateway, gateway.registry
        self._requests = Counter(
            "toolrail_http_requests", "Requests.", ["route", "method", "status"], registry=registry
        )
        self._seconds = Histogram(
            "toolrail_http_request_duration_seconds",
            "Time until the answer begins, with any wait that was asked for.",
            ["route"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Routes decode their own parameters, so that an id may have a slash in it.
        scope["path"] = scope["raw_path"].decode("latin-1")
        request, began, answered = Request(scope), time.monotonic(), False

        async def answer(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                (headers := MutableHeaders(scope=message)).update(_HEADERS)
                if (location := headers.get("location", "")).startswith("/"):
                    headers["location"] = self._gateway.settings.prefix + location
                self._count(scope, message["status"], time.monotonic() - began)
            await send(message)

        trace = context.attach(propagate.extract(request.headers))
        try:
            with contextlib.ExitStack() as stack:
                if scope["path"].startswith(GUARDED):
                    await self._admit(request)
                    stack.enter_context(self._gateway.rates.open(request.state.caller.name))
                await self._app(scope, _bounded(request, receive), answer)
        except Exception as error:
            problem = problem_of(error)
            if not answered:
                await problem.response()(scope, receive, answer)
        finally:
            context.detach(trace)

    async def _admit(self, request: Request) -> None:
        def refused(code: str, detail: str, *parameters: str) -> Problem:
            listed = ", ".join([*parameters, *mcp.challenge(request, self._gateway)])
            return Problem(401, code, detail, {"WWW-Authenticate": f"Bearer {listed}".strip()})

        mcp.check_origin(request, self._gateway)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise refused("no_token", "Send a token as `Authorization: Bearer TOKEN`.")
        try:
            request.state.caller = caller = await self._gateway.authenticate(token.strip())
        except ValueError as error:
            detail = f"The token is refused. {error}."
            raise refused("bad_token", detail, 'error="invalid_token"') from None
        await self._gateway.count_request(caller)
        # Whatever curl calls it. No browser adds a bearer token by itself.
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"

    def _count(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._requests.labels(route, method, status).inc()
        self._seconds.labels(route).observe(seconds)


def _bounded(request: Request, receive: Receive) -> Receive:
    limit = MAX_BATCH_BYTES if request.scope["path"] == BATCH_PATH else MAX_CALL_BYTES
    detail = f"The body may have {limit:,} bytes. Nothing was done."
    too_large, left = Problem(413, "too_large", detail), limit
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large

    async def bounded() -> Message:
        nonlocal left
        message = await receive()
        if (left := left - len(message.get("body", b""))) < 0:
            raise too_large
        return message

    return bounded
