"""Reading a body as a worker reads a record: no number is rounded, and no field stands twice."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from ...contracts.jsontext import first_repeated
from ...contracts.records import read_json
from .problems import Problem


async def json_body(request: Request) -> Any:
    try:
        body = read_json(await request.body())
    except ValueError as error:
        raise Problem(400, "malformed", f"The body is not UTF-8 JSON: {error}.") from None
    if path := first_repeated(body):
        raise Problem(422, "invalid_request", f"{path[:200]} is given more than once.")
    return body


class _ExactRequest(Request):
    async def json(self) -> Any:
        return await json_body(self)


class ExactRoute(APIRoute):
    """For a route whose body FastAPI reads."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def exactly(request: Request) -> Response:
            return await handle(_ExactRequest(request.scope, request.receive))

        return exactly
