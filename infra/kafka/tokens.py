"""Tokens for OAUTHBEARER: from a file, a function, or OAuth 2's client credentials grant."""

import asyncio
import inspect
import pkgutil
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aiokafka.abc import AbstractTokenProvider

from ..errors import ToolrailError, Unreachable
from ..settings import Settings

FETCH_SECONDS = 4  # within the time that a connection may take
_SAFE_URLS = ("https://", "http://localhost:", "http://127.0.0.1:")
_TOKEN = re.compile(r"[!-~]+")


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Asked for each new connection. Its errors are OSErrors, after which aiokafka tries again."""

    def __init__(self, settings: Settings) -> None:
        if settings.kafka_token_url and not settings.kafka_token_url.lower().startswith(_SAFE_URLS):
            raise ToolrailError("TOOLRAIL_KAFKA_TOKEN_URL must begin with https://.")
        self._settings = settings
        self._function = _imported(name) if (name := settings.kafka_token_function) else None
        self._extensions = _extensions(settings.kafka_sasl_extensions or "")
        self._token, self._renew_at = "", 0.0

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        if file := self._settings.kafka_token_file:
            return _read(file)
        if self._function:
            return await _ask(self._function)
        if (now := time.monotonic()) >= self._renew_at:
            self._token, seconds = await self._fetch()
            self._renew_at = now + seconds / 2
        return self._token

    async def _fetch(self) -> tuple[str, float]:
        from authlib.integrations.httpx_client import AsyncOAuth2Client, OAuthError
        from httpx2 import HTTPError

        settings = self._settings
        assert settings.kafka_password
        client = AsyncOAuth2Client(
            settings.kafka_username,
            settings.kafka_password.get_secret_value(),
            scope=settings.kafka_token_scope,
            timeout=FETCH_SECONDS,
        )
        try:
            async with client:
                answer = await client.fetch_token(
                    settings.kafka_token_url, grant_type="client_credentials"
                )
            return answer["access_token"], float(answer.get("expires_in") or 0)
        except (OAuthError, HTTPError, ValueError, LookupError, TypeError) as error:
            reason = error.error if isinstance(error, OAuthError) else type(error).__name__
            raise Unreachable(
                f"TOOLRAIL_KAFKA_TOKEN_URL gave no token ({reason!r}). Check it, and the "
                "client's TOOLRAIL_KAFKA_USERNAME and TOOLRAIL_KAFKA_PASSWORD."
            ) from None


def _imported(name: str) -> Callable[[], Any]:
    try:
        function: Callable[[], Any] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ToolrailError(
            f"TOOLRAIL_KAFKA_TOKEN_FUNCTION must be MODULE:FUNCTION, on Python's path ({error})."
        ) from None
    return function


async def _ask(function: Callable[[], Any]) -> str:
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            token = await asyncio.to_thread(function)
            token = await token if inspect.isawaitable(token) else token
    except Exception as error:
        raise Unreachable(f"TOOLRAIL_KAFKA_TOKEN_FUNCTION failed: {error!r}.") from error
    if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        raise Unreachable("TOOLRAIL_KAFKA_TOKEN_FUNCTION must return the token alone, as a str.")
    return token


def _extensions(text: str) -> dict[str, str]:
    pairs = [re.fullmatch(r"([A-Za-z]+) *= *([ -~]+)", each.strip()) for each in text.split(",")]
    if text and not all(pairs):
        raise ToolrailError("TOOLRAIL_KAFKA_SASL_EXTENSIONS must look like NAME=VALUE,NAME=VALUE.")
    return {pair[1]: pair[2] for pair in pairs if pair}


def _read(file: Path) -> str:
    try:
        token = file.expanduser().read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise Unreachable(f"Can't read TOOLRAIL_KAFKA_TOKEN_FILE ({error.strerror}).") from None
    if not _TOKEN.fullmatch(token):
        raise Unreachable(
            "TOOLRAIL_KAFKA_TOKEN_FILE must hold one token and nothing else, in UTF-8."
        )
    return token
