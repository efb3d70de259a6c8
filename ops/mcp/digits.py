"""Getting a request's numbers past the SDK, whose parser rounds them to floats."""

import contextlib
import json
import secrets

from ...contracts import jsontext

# A key of `_meta` that no client can know, so that none can give a second set of arguments.
AS_WRITTEN = f"toolrail/arguments-{secrets.token_hex(8)}"


def keep_digits(request: str) -> str:
    """Add the arguments as text, if a float would lose something of them."""
    with contextlib.suppress(ValueError, RecursionError):
        match message := jsontext.loads(request):
            case {"method": "tools/call", "params": {"arguments": dict(arguments)} as params}:
                text, meta = jsontext.dumps(arguments), params.get("_meta") or {}
                if text != json.dumps(arguments) and isinstance(meta, dict):
                    params["_meta"] = meta | {AS_WRITTEN: text}
                    return json.dumps(message)
    return request
