"""What a worker knows of the other workers' tools, which differ from its own during a deploy."""

import json
import time
from typing import cast

from ..contracts.messages import Effect
from ..contracts.stored import StoredSpec
from ..contracts.tokens import Token
from ..infra.ledger import Ledger
from ..tools import Toolset
from .core.rules import ToolRules
from .core.scheduler import Scheduler
from .publish.redaction import Redaction


class Peers:
    def __init__(
        self, ledger: Ledger, toolset: Toolset, core: Scheduler, redaction: Redaction
    ) -> None:
        self._ledger = ledger
        self._toolset = toolset
        self._core = core
        self._redaction = redaction
        self._secret = b""
        self._workers: tuple[int, ...] = ()
        self._withdrawn_at: dict[tuple[str, int], float] = {}
        self.rules: dict[tuple[str, int], ToolRules] = {}
        # A call that names no version gets the lowest that a live worker has.
        self.lowest = {name: tool.spec.version for name, tool in toolset.tools.items()}

    async def meet(self) -> tuple[int, ...]:
        """Learn what the live workers offer, and give them, the newest last."""
        rows = await self._ledger.fetch(self._ledger.sql.live_workers, self._toolset.name)
        if (workers := tuple(row["id"] for row in rows)) != self._workers or not self._secret:
            [(self._secret,)] = await self._ledger.fetch(self._ledger.sql.token_secret)
            named = (each.partition("@") for row in rows for each in row["tools"])
            offered = {(name, int(version)) for name, _, version in named}
            known = {(spec.name, spec.version) for spec in await self.specs()}
            now = time.monotonic()
            self._withdrawn_at = {t: self._withdrawn_at.get(t, now) for t in known - offered}
            self._core.on_fleet(self.rules, self._withdrawn_at)
            own = ((name, tool.spec.version) for name, tool in self._toolset.tools.items())
            self.lowest.clear()
            self.lowest.update(sorted({*offered, *own}, reverse=True))
            self._workers = workers
        return workers

    def sign(self, token: Token) -> str:
        """With the secret that all workers of the ledger share."""
        return token.signed(self._secret)

    def verified(self, text: str) -> Token | None:
        token = Token.verified(text, self._secret)
        return token if token and token.toolset == self._toolset.name else None

    async def specs(self) -> list[StoredSpec]:
        """Of every tool that a worker of this toolset has offered."""
        rows = await self._ledger.fetch(self._ledger.sql.tools_of, self._toolset.name)
        specs = [StoredSpec.model_validate_json(row["spec"]) for row in rows]
        self._redaction.learn(specs)
        for spec, row in zip(specs, rows, strict=True):
            policy = json.loads(row["policy"])
            self.rules[spec.name, spec.version] = ToolRules(
                name=spec.name,
                effect=cast(Effect, spec.effect),
                holds_key=spec.on_dead != "continue",
                timeout=policy.get("timeout", 0),
                reconciles=policy.get("reconciles", False),
            )
        return specs
