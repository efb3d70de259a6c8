"""Tokens for OAUTHBEARER: from a file, or by OAuth 2's client credentials grant."""

import asyncio
import base64
import json
import re
import time
from http.client import HTTPException
from pathlib import Path
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

from aiokafka.abc import AbstractTokenProvider

from ..errors import ToolrailError, Unreachable
from ..settings import Settings

FETCH_SECONDS = 4  # within the time that a connection may take
_SAFE_URLS = ("https://", "http://localhost:", "http://127.0.0.1:")


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Asked for each new connection. Its errors are OSErrors, after which aiokafka tries again."""

    def __init__(self, settings: Settings) -> None:
        if settings.kafka_token_url and not settings.kafka_token_url.lower().startswith(_SAFE_URLS):
            raise ToolrailError("TOOLRAIL_KAFKA_TOKEN_URL must begin with https://.")
        self._settings = settings
        self._token, self._renew_at = "", 0.0

    async def token(self) -> str:
        if file := self._settings.kafka_token_file:
            return _read(file)
        if (now := time.monotonic()) >= self._renew_at:
            try:
                self._token, seconds = await asyncio.to_thread(self._fetch)
            except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
                reason = str(error) if isinstance(error, OSError) else "the answer has none"
                raise Unreachable(
                    f"TOOLRAIL_KAFKA_TOKEN_URL gave no token ({reason}). Check it, and the "
                    "client's TOOLRAIL_KAFKA_USERNAME and TOOLRAIL_KAFKA_PASSWORD."
                ) from None
            self._renew_at = now + seconds / 2
        return self._token

    def _fetch(self) -> tuple[str, float]:
        settings = self._settings
        assert settings.kafka_token_url
        assert settings.kafka_username
        assert settings.kafka_password
        form = {"grant_type": "client_credentials"}
        if settings.kafka_token_scope:
            form["scope"] = settings.kafka_token_scope
        client = settings.kafka_username, settings.kafka_password.get_secret_value()
        basic = base64.b64encode(":".join(map(quote_plus, client)).encode()).decode()
        request = Request(settings.kafka_token_url, urlencode(form).encode())
        request.add_unredirected_header("Authorization", f"Basic {basic}")
        with urlopen(request, timeout=FETCH_SECONDS) as response:
            answer = json.load(response)
        return answer["access_token"], float(answer.get("expires_in", 0))


def _read(file: Path) -> str:
    try:
        token = file.expanduser().read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise Unreachable(f"Can't read TOOLRAIL_KAFKA_TOKEN_FILE ({error.strerror}).") from None
    if not re.fullmatch(r"[!-~]+", token):
        raise Unreachable(
            "TOOLRAIL_KAFKA_TOKEN_FILE must hold one token and nothing else, in UTF-8."
        )
    return token
