"""Who is looking, and the guard against forms that another site has sent."""

import hashlib
import hmac
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.responses import RedirectResponse

from ..admin.status import FleetStatus
from ..gateway.caller import Caller
from ..gateway.gateway import Gateway, Open
from ..gateway.lookups import GatewayAdmin
from ..gateway.problems import Problem
from .render import link, render
from .unread import UnreadCounts

COOKIE = "toolrail_login"


@dataclass(frozen=True)
class Visit:
    request: Request
    gateway: Gateway
    caller: Caller
    csrf: str

    @property
    def admin(self) -> GatewayAdmin:
        return self.gateway.admin

    def page(self, template: str, **values: Any) -> Response:
        return render(self.request, template, **values)

    async def status(self) -> FleetStatus:
        unread: UnreadCounts = self.request.app.state.unread
        return await unread.status()


class LoggedOut(Problem):
    def __init__(self, request: Request) -> None:
        self.back = f"{request.url.path}?{request.url.query}".removesuffix("?")
        login = link(
            "/login", next=self.back if request.method == "GET" and self.back != "/" else None
        )
        super().__init__(303, "no_login", "Log in first.", {"Location": login})


def go_to(path: str, **query: str | None) -> Response:
    return RedirectResponse(link(path, **query), 303)


def require_own_site(request: Request) -> None:
    """Browsers say where a form comes from, and no page can change that."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site:
        own = site in ("same-origin", "none")
    else:
        own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not own:
        raise Problem(403, "csrf", "The form came from another site. Nothing was done.")


async def _visit(request: Request, gateway: Open) -> Visit:
    if request.method == "POST":
        require_own_site(request)
        request.state.is_own_form = True  # so what was typed into it may be shown again
    cookie = request.cookies.get(COOKIE)
    if not (cookie and (key := await gateway.keys.of_login(cookie))):
        raise LoggedOut(request)
    csrf = hmac.new(cookie.encode(), b"csrf", hashlib.sha256).hexdigest()
    request.state.visit = visit = Visit(request, gateway, Caller.of(key), csrf)
    await gateway.count_request(visit.caller)
    if request.method == "POST":
        sent = str((await request.form()).get("csrf", "")).encode(errors="replace")
        if not hmac.compare_digest(sent, csrf.encode()):
            raise Problem(
                403,
                "csrf",
                "That form is from an earlier login. Check it, and send it again.",
            )
    return visit


Visiting = Annotated[Visit, Depends(_visit)]


async def _operating(visit: Visiting) -> Visit:
    visit.caller.require("operate")
    return visit


Operating = Annotated[Visit, Depends(_operating)]
