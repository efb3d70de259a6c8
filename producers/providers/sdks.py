"""Importing an SDK, and making its client."""

import importlib
from typing import Any

from ...infra.errors import ToolrailError
from .api import Api


def import_sdk(api: Api) -> Any:
    try:
        return importlib.import_module(api.package)
    except ModuleNotFoundError as error:
        if error.name != api.package:
            raise
        raise ToolrailError(
            f"This model needs the {api.package} extra: pip install 'toolrail[{api.package}]'"
        ) from None


def client_from_environment(api: Api) -> Any:
    package, prefix = import_sdk(api), api.package.upper()
    no_key = ToolrailError(
        f"Set {prefix}_API_KEY. For a server of your own set {prefix}_BASE_URL too, "
        "and any key if it needs none."
    )
    try:
        client = getattr(package, api.client)()
    except getattr(package, "OpenAIError", ()):
        raise no_key from None
    # Anthropic's SDK would say so only at the first request.
    if api.package == "anthropic" and not (
        client.api_key or client.auth_token or client.credentials
    ):
        raise no_key
    return client
