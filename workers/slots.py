"""How many attempts one worker runs at once."""

from collections import Counter

from ..tools import Toolset
from .gates import Gate


class Slots:
    """Each tool has slots of its own, so that a slow tool holds up no other."""

    def __init__(self, toolset: Toolset, *, per_tool: int, connections: int) -> None:
        tools = toolset.versions.values()
        self._transactional = {t.spec.name for t in tools if t.spec.effect == "transactional"}
        # These hold a connection for the whole attempt, and must leave some to the other tools.
        self._connections = max(1, connections * 3 // 4)
        share = self._connections * 2 // 3 if len(self._transactional) > 1 else self._connections
        self._most = dict.fromkeys(toolset.tools, per_tool)
        self._most.update(dict.fromkeys(self._transactional, max(1, min(per_tool, share))))
        self._taken = Counter[str]()
        self._connected = 0
        self._total = 0
        self._suspect_runs = False

    def has_room(self, gate: Gate) -> bool:
        tool = gate.key.tool
        if self._suspect_runs or (gate.key.suspect and self._total):
            return False
        if tool in self._transactional and self._connected >= self._connections:
            return False
        return self._taken[tool] < self._most[tool]

    def take(self, gate: Gate) -> None:
        self._suspect_runs = gate.key.suspect
        self._count(gate.key.tool, 1)

    def give_back(self, tool: str) -> None:
        self._suspect_runs = False
        self._count(tool, -1)

    def _count(self, tool: str, change: int) -> None:
        self._taken[tool] += change
        self._total += change
        self._connected += change * (tool in self._transactional)
