"""Connecting by a URL as hosted databases hand them out, which asyncpg reads only in part."""

import asyncio
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg

from .errors import Unreachable

HEAD_START_SECONDS = 0.25  # of each host before the next is tried too
# asyncpg would send these to the server, which knows none. Leaving them out makes nothing unsafe.
_IGNORED = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "fallback_application_name", "load_balance_hosts"),
    *("sslcompression", "sslsni", "pgbouncer"),
}


async def connect(url: str, /, **options: Any) -> "asyncpg.Connection[Any]":
    """To the primary, of several hosts. asyncpg would spend all its time on a silent first one."""
    parts = urlsplit(url)
    query = {name: value for name, value in parse_qsl(parts.query) if name not in _IGNORED}
    _translate(query, options)
    user, at, hosts = parts.netloc.rpartition("@")
    if "," in hosts + query.get("host", ""):
        query.setdefault("target_session_attrs", "primary")
    first, *others = (
        f"{parts.scheme}://{user}{at}{host}{parts.path}?{urlencode(query)}"
        for host in hosts.split(",")
    )
    if not others:
        return await asyncpg.connect(first, **options)  # type: ignore[no-any-return]
    return await _first_of([first, *others], options)


def _translate(query: dict[str, str], options: dict[str, Any]) -> None:
    seconds = query.pop("connect_timeout", "0")
    if not seconds.isdecimal():
        raise Unreachable("connect_timeout in PostgreSQL's URL must be a whole number of seconds.")
    if int(seconds):  # 0 asks for no limit, and there is always one
        options["timeout"] = int(seconds)
    if query.pop("gssencmode", None) == "require":
        raise Unreachable("gssencmode=require in PostgreSQL's URL is not supported. Use TLS.")
    # asyncpg has no channel binding. A checked certificate keeps out a man in the middle too.
    if query.pop("channel_binding", None) == "require":
        query["sslmode"] = "verify-full"
        query.setdefault("sslrootcert", "system")
    if query.get("sslrootcert") == "system":
        if not (file := ssl.get_default_verify_paths().cafile):
            raise Unreachable("This system has no file of CAs. Name one as sslrootcert in the URL.")
        query |= {"sslrootcert": file, "sslmode": "verify-full"}  # as libpq insists


async def _first_of(urls: list[str], options: dict[str, Any]) -> "asyncpg.Connection[Any]":
    async def one(place: int) -> "asyncpg.Connection[Any]":
        await asyncio.sleep(place * HEAD_START_SECONDS)
        return await asyncpg.connect(urls[place], **options)  # type: ignore[no-any-return]

    tries = [asyncio.create_task(one(place)) for place in range(len(urls))]
    chosen, errors = None, list[Exception]()
    try:
        for each in asyncio.as_completed(tries):
            try:
                chosen = await each
            except Exception as error:
                errors.append(error)
            else:
                return chosen
    finally:
        for task in tries:
            has_ended = not task.cancel() and not task.cancelled()
            if has_ended and not task.exception() and task.result() is not chosen:
                task.result().terminate()
    # What a server has said, such as of a wrong password, tells more than another's silence.
    raise min(errors, key=lambda error: not isinstance(error, asyncpg.PostgresError))
