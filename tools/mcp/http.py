"""What HTTP says of a call, and the MCP SDK does not pass on."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2

Headers = Mapping[str, str] | Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]

_REFUSED = (401, 403, 429)  # A proxy may give a 5xx for a request that has run.


@dataclass
class Traffic:
    """Of one attempt."""

    calls: int = 0  # requests to call the tool that the server may have run
    status: int | None = None  # of the last refusal
    retry_seconds: float | None = None

    @property
    def is_refused(self) -> bool:
        return self.status is not None and not self.calls


_traffic = ContextVar[Traffic | None]("traffic", default=None)


@contextlib.contextmanager
def watched() -> Iterator[Traffic]:
    """For the connections that are opened inside it."""
    token = _traffic.set(traffic := Traffic())
    try:
        yield traffic
    finally:
        _traffic.reset(token)


@dataclass(frozen=True)
class Endpoint:
    url: str
    headers: Headers = field(repr=False)

    def client(self) -> httpx2.AsyncClient:
        """The tools' time-outs and the worker's slots are the bounds."""
        return httpx2.AsyncClient(
            timeout=None,
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"request": [self._before], "response": [_after]},
        )

    async def _before(self, request: httpx2.Request) -> None:
        headers = self.headers() if callable(self.headers) else self.headers
        request.headers.update(await headers if inspect.isawaitable(headers) else headers)
        if (traffic := _traffic.get()) and _is_call(request):
            traffic.calls += 1


async def _after(response: httpx2.Response) -> None:
    traffic, request = _traffic.get(), response.request
    if traffic and request.method == "POST" and response.status_code in _REFUSED:
        traffic.calls -= _is_call(request)
        traffic.status = response.status_code
        traffic.retry_seconds = _seconds(response.headers.get("retry-after", ""))


def _is_call(request: httpx2.Request) -> bool:
    return request.method == "POST" and b'"tools/call"' in request.content


def _seconds(retry_after: str) -> float | None:
    with contextlib.suppress(ValueError, TypeError):
        if retry_after.strip().isdigit():
            return int(retry_after[:9])
        return max(0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    return None
