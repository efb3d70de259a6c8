"""The catalog as an MCP server. Its modules need the mcp extra, so they are imported late."""

from importlib.util import find_spec

WAIT_SECONDS = 45  # many clients give up after 60, and then tell their model only that it failed
NEEDS_EXTRA = "MCP needs the mcp extra: pip install 'toolrail[mcp]'"


def has_extra() -> bool:
    return find_spec("mcp") is not None
