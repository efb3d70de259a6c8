"""Logging in with a key, and out."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from ..gateway.gateway import Open
from ..gateway.keys import LOGIN_SECONDS
from .render import render
from .visit import COOKIE, go_to, require_own_site

router = APIRouter()

_OWN_PAGE = re.compile(r"/[a-z][!-~]*")


@router.get("/login")
async def login_page(request: Request, next: str = "/") -> Response:
    return render(request, "login.html", next=next)


@router.post("/login")
async def log_in(
    request: Request,
    gateway: Open,
    key: Annotated[str, Form()] = "",
    next: Annotated[str, Form()] = "/",
) -> Response:
    require_own_site(request)
    form = await request.form()
    typed = {name: str(form[name]) for name in form if name not in ("key", "next", "user")}
    found = await gateway.keys.of_token(key.strip())
    if not found or found.roles == ["submit"]:
        error = "That key may only submit calls." if found else "That key is unknown or revoked."
        return render(request, "login.html", status=403, next=next, error=error, typed=typed)
    response = go_to(next if _OWN_PAGE.fullmatch(next) else "/")
    if typed:  # That form is sent again. It lacks the new login's token, so it is only shown.
        response.status_code = 307
    # Behind a proxy that is not trusted for its scheme, the browser still says which it used.
    https = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    cookie = await gateway.keys.log_in(found)
    response.set_cookie(
        COOKIE,
        cookie,
        LOGIN_SECONDS,
        path=gateway.settings.prefix or "/",
        secure=https,
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/logout")
async def log_out(request: Request, gateway: Open) -> Response:
    """From any tab, and past any rate limit."""
    require_own_site(request)
    await gateway.keys.log_out(request.cookies.get(COOKIE, ""))
    response = go_to("/login")
    response.delete_cookie(COOKIE, path=gateway.settings.prefix or "/")
    return response
