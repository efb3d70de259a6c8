"""Tool names, as declared and as models send them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from difflib import get_close_matches

from .arguments.problems import clip
from .bounds import MAX_MESSAGE_CHARS

# What every model provider accepts.
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# The namespaces in which providers show tools to their models. Any other prefix might mean
# another system's tool of the same name, so it stays.
_PREFIX = re.compile(r"(functions?|tools?|default_api)[.:]")


def tool_name(sent: str) -> str:
    """Drop a provider's prefix. No declared name has a dot or a colon, so none is mistaken."""
    prefix = ("." in sent or ":" in sent) and _PREFIX.match(sent)
    return (sent[prefix.end() :] or sent) if prefix else sent


def unknown_tool_message(sent: str, known: Iterable[str]) -> str:
    """Tell the model that there is no such tool, and which there are."""
    names = sorted(set(known))
    message = f'There is no tool named "{clip(sent)}". Nothing was run.'
    if not names:
        return f"{message} No tools are available."
    by_lower = {name.lower(): name for name in names}
    if close := get_close_matches(clip(sent).rpartition(".")[2].lower(), by_lower):
        message += f" Did you mean {' or '.join(by_lower[name] for name in close)}?"
    return clip(f"{message} The tools are: {', '.join(names)}.", MAX_MESSAGE_CHARS)


def firing_id(schedule: str, instant: datetime) -> str:
    return f"schedule:{schedule}:{instant.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def is_firing_id(id: str) -> bool:
    return bool(re.fullmatch(r"schedule:[^:]+:\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", id))
