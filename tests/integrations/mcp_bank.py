"""An MCP server that writes what it does in $BOOK. With a port, it serves HTTP."""

import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

bank = MCPServer("bank", log_level="CRITICAL")


def enter(account, entry):
    with open(os.path.join(os.environ["BOOK"], account), "a+") as page:
        print(entry, file=page)
        page.seek(0)
        return len(page.readlines())


@bank.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
def pay(account: str, then: str = "answer") -> dict[str, int]:
    """Pay into an account."""
    if account == "closed":
        raise ToolError("No such account.")
    count = enter(account, "paid")
    if then == "exit":
        os._exit(1)
    if then == "fail":
        raise ToolError("The receipt was not printed.")
    return {"count": count}


@bank.tool()
def transfer(account: str, request_id: str) -> dict[str, int]:
    """Exit the first time."""
    if enter(account, request_id) == 1:
        os._exit(1)
    return {"cents": 5}


@bank.tool(structured_output=False)
def pid(fail: bool = False) -> str:
    """Give the server's process id."""
    if fail:
        raise ToolError("Not today.")
    return str(os.getpid())


@bank.tool()
def wipe() -> None:
    """Must never be offered."""


if os.path.exists(os.path.join(os.environ["BOOK"], "down")):
    sys.exit(1)
if sys.argv[1:]:
    bank.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    bank.run()
