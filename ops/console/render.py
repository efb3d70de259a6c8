"""Templates, in which every value is text."""

import math
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_jsonable_python

from ...contracts.jsontext import dumps, printable
from ..gateway.calls import MAX_REASON_CHARS
from ..gateway.problems import Problem

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def _as_text(value: Any) -> Any:
    """With invisible characters written out, so that none can turn an amount around."""
    if isinstance(value, Markup):
        return value
    return "" if value is None else "\n".join(map(printable, str(value).split("\n")))


def link(path: str, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


def call_link(call: Any, action: str = "") -> str:
    """The call is named in the query, since a form would change the line breaks in an id."""
    names = {"toolset": call.toolset, "tenant": call.tenant or "", "id": call.id}
    return link(f"/call{action}", **names, revision=call.revision if action else None)


def duration(seconds: float) -> str:
    for size, unit in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.{int(seconds < 10 * size)}f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1000:.0f} ms"


def relative(at: datetime) -> str:
    seconds = (datetime.now(UTC) - at).total_seconds()
    if abs(seconds) < 1:
        return "now"
    span = duration(int(abs(seconds)))
    return f"{span} ago" if seconds > 0 else f"in {span}"


_templates = Environment(
    loader=PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"link": link, "call_link": call_link, "max_reason_chars": MAX_REASON_CHARS}
_templates.filters |= {
    "duration": duration,
    "relative": relative,
    "number": "{:,}".format,
    "percent": lambda share: f"{math.floor(share * 1000 + 1e-9) / 10:g}%",  # 100% means all
    "editable": lambda value: dumps(value, indent=2),  # escaped, so that it reads back
    "verbatim": Markup.escape,  # for its writer, who may send it again
    "json": lambda value, indent=None: dumps(
        value, ensure_ascii=False, indent=indent, default=to_jsonable_python
    ),
}


def render(request: Request, template: str, *, status: int = 200, **values: Any) -> Response:
    visit = getattr(request.state, "visit", None)
    html = _templates.get_template(template).render(
        viewer=visit and visit.caller,
        csrf=visit and visit.csrf,
        namespace=request.app.state.gateway.settings.namespace,
        by_click="referer" in request.headers and "/login" not in request.headers["referer"],
        **values,
    )
    return HTMLResponse(html, status)


def show_problem(request: Request, problem: Problem) -> Response:
    if "text/html" not in request.headers.get("accept", ""):
        return problem.response()
    response = render(request, "problem.html", status=problem.status_code, problem=problem)
    response.headers.update(problem.headers or {})
    return response
