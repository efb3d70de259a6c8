"""An MCP server that writes what it does in $BOOK. With a port, it serves HTTP."""

import os
import signal
import sys

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ImageContent, ToolAnnotations
from starlette.responses import Response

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
    if then == "hang":
        os.kill(os.getpid(), signal.SIGSTOP)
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
def scan() -> CallToolResult:
    """Give an image beside structured content."""
    image = ImageContent(data="aGk=", mime_type="image/png")
    return CallToolResult(content=[image], structured_content={"pages": 1})


@bank.tool()
def wipe() -> None:
    """Must never be offered."""


def guarded(app):
    """Refuses a call with the status that its header X-Refuse names."""

    async def guard(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if headers.get(b"mcp-method") == b"tools/call" and (status := headers.get(b"x-refuse")):
            return await Response(None, int(status), {"Retry-After": "1"})(scope, receive, send)
        await app(scope, receive, send)

    return guard


if os.path.exists(os.path.join(os.environ["BOOK"], "down")):
    sys.exit(1)
if sys.argv[1:]:
    uvicorn.run(guarded(bank.streamable_http_app()), port=int(sys.argv[1]), log_level="critical")
else:
    bank.run()
