"""A Chat Completions server on loopback, for the real SDK to talk to."""

import asyncio
import contextlib
import inspect
import json
import re

import pytest_asyncio


def tool_call(name, arguments, id="call_1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def completion(*calls, text=None, finish=None, tokens=10, **extra):
    message = {"role": "assistant", "content": text, **extra}
    if calls:
        message["tool_calls"] = list(calls)
    finish = finish or ("tool_calls" if calls else "stop")
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"total_tokens": tokens},
    }


def turns_taken(request):
    return sum(message["role"] == "assistant" for message in request["messages"])


def answers(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


class ChatServer:
    """`reply(request)` gives a completion, or a status and the bytes of a body."""

    def __init__(self):
        self.reply = None
        self.requests = []
        self._connections = set()

    def script(self, *turns):
        """Give these turns in order, and then the last one for ever."""
        self.requests.clear()
        self.reply = lambda request: turns[min(turns_taken(request), len(turns) - 1)]

    @property
    def env(self):
        port = self._server.sockets[0].getsockname()[1]
        return {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1",
            "OPENAI_API_KEY": "unused",
            "no_proxy": "127.0.0.1",
        }

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections)

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        endings = asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError
        with contextlib.closing(writer), contextlib.suppress(*endings):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
                status, body = await self._answer(json.loads(await reader.readexactly(length)))
                writer.write(
                    b"HTTP/1.1 %d -\r\nContent-Type: application/json\r\n"
                    b"Content-Length: %d\r\n\r\n%b" % (status, len(body), body)
                )

    async def _answer(self, request):
        self.requests.append(request)
        if not _is_paired(request["messages"]):
            return 400, b'{"error": {"message": "Each tool call needs one answer, by its id."}}'
        reply = self.reply(request)
        if inspect.isawaitable(reply):
            reply = await reply
        return reply if isinstance(reply, tuple) else (200, json.dumps(reply).encode())


@pytest_asyncio.fixture(loop_scope="module")
async def chat(monkeypatch):
    async with ChatServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def _is_paired(messages):
    asked = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
    answered = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    return asked == answered and all(asked) and len(set(asked)) == len(asked)
