"""Templates, in which every value is text."""

import json
import math
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_jsonable_python

from ...contracts.jsontext import dumps, printable
from ..filters import OUTCOMES, STATES

TICKS = {
    "include_unknown": "Run it though it may have taken effect",
    "include_overtaken": "Run it though a later call came first",
    "ignore_deadline": "Ignore its deadline",
}
# Users' text can't look like either: its quotes and brackets are escaped.
_ADDRESS, _CELL = re.compile(' (href|src|action)="/'), re.compile("<td")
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


def _editable(value: Any) -> Markup:
    """With escapes only for what can't be seen, so that it reads back."""
    text = dumps(value, indent=2, ensure_ascii=False)
    return Markup.escape(
        "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    )


def _labelled(cells: Markup, headings: list[str]) -> Markup:
    """On a phone a row is a card, and each cell shows its own heading."""
    labels = (heading.lstrip(">") for heading in headings)
    return Markup(_CELL.sub(lambda _: f'<td data-label="{next(labels)}"', cells))


_templates = Environment(
    loader=PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"link": link, "call_link": call_link}
_templates.globals |= {"TICKS": TICKS, "STATES": STATES, "OUTCOMES": OUTCOMES}
_templates.filters |= {
    "duration": duration,
    "relative": relative,
    "number": "{:,}".format,
    "percent": lambda share: f"{math.floor(share * 1000 + 1e-9) / 10:g}%",  # 100% means all
    "editable": _editable,
    "labelled": _labelled,
    "verbatim": Markup.escape,  # for its writer, who may send it again
    "json": lambda value, indent=None: dumps(
        value, ensure_ascii=False, indent=indent, default=to_jsonable_python
    ),
}


def render(request: Request, template: str, *, status: int = 200, **values: Any) -> Response:
    visit = getattr(request.state, "visit", None)
    settings = request.app.state.gateway.settings
    html = _templates.get_template(template).render(
        {"typed": {}, "action": None, "error": None} | values,
        viewer=visit and visit.caller,
        csrf=visit and visit.csrf,
        namespace=settings.namespace,
        by_click="referer" in request.headers and "/login" not in request.headers["referer"],
    )
    if settings.prefix:
        html = _ADDRESS.sub(lambda found: f' {found[1]}="{settings.prefix}/', html)
    return HTMLResponse(html, status)
