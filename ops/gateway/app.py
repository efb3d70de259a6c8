"""The application: the routes, the console and their OpenAPI document."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from ...contracts.messages import Call
from ...infra.errors import ToolrailError
from .. import console
from .gateway import Gateway
from .middleware import GUARDED, Middleware
from .problems import MEDIA_TYPE, ProblemBody, problem_of
from .routes import calls, completions, erasures, fleet, follow, health, letters, mcp, submit

_SCHEMAS = "#/components/schemas/"
_PROBLEM = {
    "description": "An RFC 9457 problem.",
    "content": {MEDIA_TYPE: {"schema": {"$ref": f"{_SCHEMAS}ProblemBody"}}},
}


def application(gateway: Gateway) -> FastAPI:
    # FastAPI's own pages would load scripts from elsewhere.
    # The version is the API's, since anyone may read the document.
    app = FastAPI(title="toolrail", version="1", docs_url=None, redoc_url=None)
    app.state.gateway = gateway
    app.state.unread = console.UnreadCounts(gateway.admin)
    app.add_middleware(Middleware, gateway=gateway)
    for part in (submit, completions, follow, calls, letters, erasures, fleet):
        app.include_router(part.router, responses={"default": _PROBLEM})
    app.include_router(mcp.router, include_in_schema=False)
    app.include_router(health.router)
    app.include_router(console.router, include_in_schema=False)
    for kind in (HTTPException, RequestValidationError, ToolrailError):
        app.add_exception_handler(kind, _answer)
    _complete(app.openapi())
    return app


async def _answer(request: Request, error: Exception) -> Response:
    problem = problem_of(error)
    if request.scope["path"].startswith(GUARDED):
        return problem.response()
    return await console.show_problem(request, problem)


def _complete(document: dict[str, Any]) -> None:
    """Add the schemas of the bodies that FastAPI does not read or write itself."""
    _, extra = models_json_schema(
        [(Call, "validation"), (ProblemBody, "validation")], ref_template=_SCHEMAS + "{model}"
    )
    schemas = document["components"]["schemas"]
    schemas |= extra["$defs"] | schemas
    schemas["Call"]["required"] = ["tool"]  # Idempotency-Key may give the id
    for name in ("model_turn", "receipt", "complete", "sealed", "digest"):
        del schemas["Call"]["properties"][name]
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["operationId"] = operation["summary"].lower().replace(" ", "_")
