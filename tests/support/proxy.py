"""A loopback proxy to PostgreSQL that cuts and stalls connections."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from urllib.parse import urlsplit


@dataclass
class Trap:
    """Springs on the first connection that sends each of `marks` in turn."""

    marks: tuple[bytes, ...]
    action: str
    min_bytes: int
    sprung: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)
    seen: dict = field(default_factory=dict)

    def springs(self, link, data):
        if self.sprung.is_set() or len(data) < self.min_bytes:
            return False
        if self.marks[self.seen.get(link, 0)] in data:
            self.seen[link] = self.seen.get(link, 0) + 1
        if self.seen.get(link) == len(self.marks):
            self.sprung.set()
        return self.sprung.is_set()


class Proxy:
    def __init__(self, url):
        self._target = urlsplit(url)
        self._links = {}
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._trap = None
        self.refusing, self.refused = False, 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = self._target.geturl().replace(f":{self._target.port}/", f":{port}/")
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.cut()

    def cut(self):
        for task in self._links.values():
            task.cancel()

    def stall(self):
        self._flowing.clear()

    def resume(self):
        self.refusing = False
        self._flowing.set()
        if self._trap:
            self._trap.released.set()
            self._trap = None

    def trap(self, *marks, action, min_bytes=0):
        """What becomes of the message with the last mark:

        drop: the connection is cut before the server has it.
        drop_reply: the server acts on it, and the connection is cut before its reply.
        hold: the server gets it only on `resume`.
        hold_reply: the server acts on it, and the client hears only on `resume`.
        strand: the client is cut off, and the server gets the message on `resume`.
        """
        self._trap = Trap(marks, action, min_bytes)
        return self._trap.sprung

    async def _serve(self, from_client, to_client):
        self._links[to_client] = asyncio.current_task()
        to_server, pumps = None, []
        try:
            if self.refusing:
                self.refused += 1
                return
            target = self._target
            from_server, to_server = await asyncio.open_connection(target.hostname, target.port)
            sprung = []
            pumps = [
                asyncio.create_task(self._requests(from_client, to_server, to_client, sprung)),
                asyncio.create_task(self._replies(from_server, to_client, sprung)),
            ]
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        except (OSError, asyncio.CancelledError):
            pass
        finally:
            del self._links[to_client]
            for pump in pumps:
                pump.cancel()
            for writer in filter(None, (to_client, to_server)):
                writer.close()

    async def _requests(self, source, sink, to_client, sprung):
        with contextlib.suppress(OSError):
            while data := await source.read(65536):
                await self._flowing.wait()
                if (trap := self._trap) and trap.springs(source, data):
                    sprung.append(trap)
                    if trap.action == "drop":
                        return
                    if trap.action == "strand":
                        to_client.transport.abort()
                    if trap.action in ("hold", "strand"):
                        await trap.released.wait()
                sink.write(data)
                await sink.drain()
        await self._flowing.wait()  # a stalled network doesn't carry the close either

    async def _replies(self, source, sink, sprung):
        with contextlib.suppress(OSError):
            while data := await source.read(65536):
                await self._flowing.wait()
                for trap in sprung:
                    if trap.action == "drop_reply":
                        return
                    await trap.released.wait()
                sink.write(data)
                await sink.drain()
        await self._flowing.wait()
