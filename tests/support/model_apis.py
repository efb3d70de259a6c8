"""One loopback server for Chat Completions, Responses and Anthropic Messages."""

import asyncio
import contextlib
import json
import re
from dataclasses import dataclass

from tests.support.chat import completion, tool_call
from tests.support.provider_rules import check_request


@dataclass
class Says:
    """A turn, for the server to write in the protocol that it is asked in."""

    text: str = ""
    calls: tuple = ()  # of (id, tool, arguments as text)
    cut_off: bool = False
    breaks: str | None = None  # how a stream goes wrong at its end: "ends", "drops" or "errs"
    error: str = "overloaded_error"


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


class Chat:
    path = "/v1/chat/completions"
    history = "messages"

    def reply(self, says):
        calls = [tool_call(name, arguments, id) for id, name, arguments in says.calls]
        finish = "length" if says.cut_off else None
        body = completion(
            *calls, text=says.text or None, finish=finish, reasoning_content="Hm, so."
        )
        cache = {"cached_tokens": 60, "cache_write_tokens": 30}
        usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": cache}
        return body | {"usage": usage}

    def turn(self, says):
        return [self.reply(says)["choices"][0]["message"]]

    def events(self, says, request):
        body = self.reply(says)
        deltas = [{"role": "assistant"}]
        deltas += [{"reasoning_content": piece} for piece in pieces("Hm, so.")]
        deltas += [{"content": piece} for piece in pieces(says.text)]
        for index, (id, name, arguments) in enumerate(says.calls):
            parts = [tool_call(name, "", id)]
            parts += [{"function": {"arguments": piece}} for piece in pieces(arguments)]
            deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
        events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        finish = body["choices"][0]["finish_reason"]
        final = [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}]
        if request.get("stream_options", {}).get("include_usage"):
            final.append({"choices": [], "usage": body["usage"]})
        return events, [*final, "[DONE]"]

    def pairs(self, messages):
        for message in messages:
            if message["role"] == "assistant" and not message.get("tool_calls", message["content"]):
                raise ValueError("An assistant message is empty.")
            for call in message.get("tool_calls", ()):
                yield "call", call["id"], call["function"]["arguments"]
            kind = "answer" if message["role"] == "tool" else "other"
            if "tool_calls" not in message:
                yield kind, message.get("tool_call_id"), message["content"]


class Responses:
    path = "/v1/responses"
    history = "input"

    def reply(self, says):
        cache = {"cached_tokens": 60, "cache_write_tokens": 30}
        return {
            "object": "response",
            "status": "incomplete" if says.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if says.cut_off else None,
            "output": self.turn(says),
            "usage": {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": cache},
        }

    def turn(self, says):
        items = [
            {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "x", "new": 1}
        ]
        if says.text:
            content = [{"type": "output_text", "text": says.text, "annotations": []}]
            items.append({"type": "message", "id": "msg", "role": "assistant", "content": content})
        return items + [
            {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
            for id, name, arguments in says.calls
        ]

    def events(self, says, request):
        body = self.reply(says)
        events = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}]
        for index, item in enumerate(body["output"]):
            at = {"output_index": index}
            kind = "output_text" if item["type"] == "message" else "function_call_arguments"
            for piece in pieces(says.text if kind == "output_text" else item.get("arguments", "")):
                events.append({"type": f"response.{kind}.delta", "delta": piece, **at})
            events.append({"type": "response.output_item.done", "item": item, **at})
        return events, [{"type": f"response.{body['status']}", "response": body}]

    def pairs(self, items):
        kinds = {"function_call": "call", "function_call_output": "answer"}
        for item in items:
            content = item.get("output", item.get("arguments"))
            yield kinds.get(item.get("type"), "other"), item.get("call_id"), content


class Messages:
    path = "/v1/messages"
    history = "messages"

    def reply(self, says):
        stop = "max_tokens" if says.cut_off else "tool_use" if says.calls else "end_turn"
        cache = {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
        usage = {"input_tokens": 10, "output_tokens": 7, **cache}
        return {"type": "message", **self.turn(says)[0], "stop_reason": stop, "usage": usage}

    def turn(self, says):
        blocks = [{"type": "thinking", "thinking": "Hm, so.", "signature": "signed", "new": 1}]
        if says.text:
            blocks.append({"type": "text", "text": says.text})
        for id, name, arguments in says.calls:
            blocks.append({"type": "tool_use", "id": id, "name": name, "input": {}})
            with contextlib.suppress(ValueError):
                blocks[-1]["input"] = json.loads(arguments)
        return [{"role": "assistant", "content": blocks}]

    def events(self, says, request):
        body = self.reply(says)
        start = {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": body | start}, {"type": "ping"}]
        inputs = (arguments for _, _, arguments in says.calls)
        for index, block in enumerate(body["content"]):
            deltas = []
            for name in ("thinking", "signature", "text"):
                if name in block:
                    parts = [block[name]] if name == "signature" else pieces(block[name])
                    deltas += [{"type": f"{name}_delta", name: part} for part in parts]
                    block[name] = ""
            if "input" in block:
                parts, block["input"] = ["", *pieces(next(inputs))], {}
                deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        end = {"stop_reason": body["stop_reason"]}
        usage = {"output_tokens": 7, "input_tokens": None}
        events.append({"type": "message_delta", "delta": end, "usage": usage})
        return events, [{"type": "message_stop"}]

    def pairs(self, messages):
        kinds = {"tool_use": "call", "tool_result": "answer"}
        for block in (block for message in messages for block in message["content"]):
            if block.get("text") == "" or not isinstance(block.get("input", {}), dict):
                raise ValueError("A block is empty, or its input is not an object.")
            id, content = block.get("id", block.get("tool_use_id")), block.get("content")
            yield kinds.get(block["type"], "other"), id, content


PROTOCOLS = {"openai-chat": Chat(), "openai": Responses(), "anthropic": Messages()}


def check_pairs(entries, made=()):
    """Each call has an id of its own, and its answer comes before anything else.

    `made` has the ids that this model wrote, which it takes back in any form.
    """
    seen, waiting = set(), []
    for kind, id, _ in entries:
        if kind == "call":
            is_valid = id and (id in made or re.fullmatch(r"[\w-]{1,40}", id, re.ASCII))
            if id in seen or not is_valid:
                raise ValueError(f"The id {id!r} is invalid or reused.")
            seen.add(id)
            waiting.append(id)
        elif waiting[:1] != ([id] if kind == "answer" else []):
            raise ValueError("Each tool call needs one answer, by its id.")
        else:
            del waiting[:1]
    if waiting:
        raise ValueError("A tool call has no answer.")


class ModelServer:
    """Gives `replies` in order. Each is a `Says`, or a status and the bytes of a body."""

    def __init__(self):
        self.replies = []
        self.requests = []
        self._made = {}  # the ids of calls, by model
        self.finish = asyncio.Event()  # Clear it to hold back the end of a stream.
        self.finish.set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self.finish.set()
        self._server.close()

    async def _serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            length = int(re.search(r"(?i)content-length: (\d+)", head)[1])
            request = json.loads(await reader.readexactly(length))
            self.requests.append(request)
            [protocol] = [each for each in PROTOCOLS.values() if each.path == head.split()[1]]
            try:
                made = self._made.setdefault(request["model"], set())
                check_pairs(protocol.pairs(request[protocol.history]), made)
                check_request(protocol.path, request)
                reply = self.replies.pop(0)
                made.update(id for id, _, _ in getattr(reply, "calls", ()))
            except ValueError as error:
                reply = 400, json.dumps({"error": {"message": str(error)}}).encode()
            if isinstance(reply, tuple):
                _begin(writer, reply[0], "application/json")
                _chunk(writer, reply[1])
            elif request.get("stream"):
                await self._stream(writer, reply, *protocol.events(reply, request))
                if reply.breaks == "drops":
                    return
            else:
                _begin(writer, 200, "application/json")
                _chunk(writer, json.dumps(protocol.reply(reply)).encode())
            _chunk(writer, b"")

    async def _stream(self, writer, says, events, final):
        _begin(writer, 200, "text/event-stream")
        for event in events:
            _event(writer, event)
        await self.finish.wait()
        if says.breaks == "errs":
            _event(
                writer, {"type": "error", "error": {"type": says.error, "message": "Overloaded"}}
            )
        for event in () if says.breaks else final:
            _event(writer, event)


def _begin(writer, status, kind):
    writer.write(
        f"HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nRetry-After-Ms: 1\r\n"
        "Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    )


def _chunk(writer, data):
    writer.write(b"%x\r\n%b\r\n" % (len(data), data))


def _event(writer, event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    data = event if isinstance(event, str) else json.dumps(event)
    _chunk(writer, f"{name}data: {data}\n\n".encode())
