"""Choosing tools from an MCP server, and declaring what they do."""

import asyncio
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Unpack

from mcp import StdioServerParameters
from mcp.types import Tool

from ..callables import is_async, yields
from ..checks import takes
from ..options import Options
from ..toolset import _UNSET, Toolset
from .forward import Forward
from .http import Endpoint, Headers
from .link import Address, linked, list_tools


class MCPToolset(Toolset):
    """Give the `command` that starts a server on stdio, or the `url` of a streamable HTTP one.

    It has only the tools that `offer` names. The first of them asks the server for its schemas.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        url: str | None = None,
        headers: Headers | None = None,
        partitions: int = 12,
        require_principal: bool = False,
    ) -> None:
        self._address = address = _address(command, env, url, headers)
        super().__init__(
            name,
            lifespan=lambda: linked(address),
            partitions=partitions,
            require_principal=require_principal,
        )

    def offer(
        self,
        tool: str,
        /,
        *,
        effect: Literal["read", "idempotent", "at_most_once"] = "at_most_once",
        key: str | None = _UNSET,
        name: str | None = None,
        description: str | None = None,
        idempotency_argument: str | None = _UNSET,
        is_refusal: Callable[[str], object] | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Declare one of the server's tools. The server's hints are ignored.

        `idempotency_argument` gets `ctx.idempotency_key`, and is hidden from callers.
        `is_refusal` takes an error's text, and says whether it proves that nothing was done.
        """
        with self._declaring(tool):
            if str(effect) == "transactional":
                raise ValueError("an MCP server can't write in the ledger's transaction")
            if effect == "idempotent" and idempotency_argument is _UNSET:
                raise ValueError(
                    'name the argument that takes its key, like idempotency_argument="request_id", '
                    "or say idempotency_argument=None if it is safe to repeat without one"
                )
            hidden = None if idempotency_argument is _UNSET else idempotency_argument
            if hidden is not None and effect != "idempotent":
                raise ValueError('idempotency_argument= is for effect="idempotent"')
            if is_refusal is not None and (
                not takes(is_refusal, 1) or is_async(is_refusal) or yields(is_refusal)
            ):
                raise ValueError("is_refusal must be a plain function of the error's text")
            if tool not in self._listed:
                known = ", ".join(sorted(self._listed)) or "none"
                raise ValueError(f"the MCP server has no such tool; it has {known}")
            listed = self._listed[tool]
            schema = _without(listed.input_schema, hidden)
        self.add(
            name=tool if name is None else name,
            description=(listed.description or "") if description is None else description,
            schema=schema,
            handler=Forward(
                tool=tool,
                writes=effect != "read",
                timeout_seconds=options.get("timeout", 30),
                idempotency_argument=hidden,
                is_refusal=is_refusal,
            ),
            effect=effect,
            key=key,
            **options,
        )
        added = self.versions[tool if name is None else name, options.get("version", 1)]
        added.spec.output_schema = listed.output_schema

    @functools.cached_property
    def _listed(self) -> dict[str, Tool]:
        with ThreadPoolExecutor(1) as thread:  # this one may be running an event loop
            try:
                return thread.submit(asyncio.run, list_tools(self._address)).result()
            except ConnectionError as error:
                message = f"Toolset {self.name!r} can't list its MCP server's tools: {error}"
                raise ConnectionError(message) from None


def _address(
    command: Sequence[str] | None,
    env: Mapping[str, str] | None,
    url: str | None,
    headers: Headers | None,
) -> Address:
    if url is not None and command is None and env is None:
        if not isinstance(url, str) or not url.startswith(("http://", "https://")):
            raise ValueError("url must begin with https:// or http://")
        return Endpoint(url, headers if callable(headers) else dict(headers or {}))
    if command is None or url is not None or headers is not None:
        raise ValueError("give either command=, with any env=, or url=, with any headers=")
    if isinstance(command, str) or not command:
        raise ValueError('command must be a list, such as ["python", "server.py"]')
    program, *arguments = map(str, command)
    return StdioServerParameters(command=program, args=arguments, env=dict(env or {}))


def _without(schema: dict[str, Any], argument: str | None) -> dict[str, Any]:
    if argument is None:
        return schema
    properties = dict(schema.get("properties", {}))
    if properties.pop(argument, None) is None:
        raise ValueError(f"idempotency_argument names {argument!r}, which is no argument of it")
    required = [name for name in schema.get("required", ()) if name != argument]
    return schema | {"properties": properties, "required": required}
