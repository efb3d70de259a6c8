"""The tools of an existing MCP server, as a toolset."""

from importlib.util import find_spec

if find_spec("mcp") is None:
    raise ModuleNotFoundError("MCP needs the mcp extra: pip install 'toolrail[mcp]'", name="mcp")

from .toolset import MCPToolset

__all__ = ["MCPToolset"]
