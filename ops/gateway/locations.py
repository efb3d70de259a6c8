"""Where a sender comes back for its call.

Two calls may be sent under one id before either is admitted, and only the first runs. So the
location that a sender is given also says what it sent, and any gateway can tell the two apart.
"""

import hmac
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Self
from urllib.parse import quote

from fastapi import Depends

from ...contracts.messages import CONFLICT, Call, Error, Result
from ...contracts.names import TOOL_NAME, tool_name
from ...contracts.records import call_digest
from ...contracts.sensitive.sealing import Keys
from ...infra.ledger import Row, decoded
from ...workers.for_ops import answerable
from .caller import Caller
from .gateway import Gateway
from .parameters import Segment
from .problems import Problem

_MARKED = re.compile(rf"([^~]+)~({TOOL_NAME.pattern})~([0-9a-f]{{12}})([0-9a-f]{{24}}s?)")
_SEALED = "s"  # ends a digest that was made from the keyed one, which is all that the ledger has


class Taken(Problem):
    """The id belongs to another call than the one that the location names."""

    def __init__(self, result: Result) -> None:
        super().__init__(409, "id_conflict", CONFLICT)
        self.result = result


@dataclass(frozen=True)
class Location:
    toolset: str
    id: str
    # All empty where it names whichever call has the id.
    tool: str = ""
    sender: str = ""  # a hash of the ledger's secret, and then of the principal's id
    digest: str = ""

    @classmethod
    def of(cls, toolset: str, call: Call, secret: bytes, keys: Keys | None) -> Self:
        """`keys` are given for a call with secrets."""
        sender = _sender(call.principal.id if call.principal else None, secret)
        digest = _from_keyed(keys.digest(call), secret) if keys else call_digest(call, secret)
        return cls(toolset, call.id, tool_name(call.tool), sender, digest)

    @property
    def path(self) -> str:
        """With no query, so that a client can add its own, or /events."""
        first = f"{self.toolset}~{self.tool}~{self.sender}{self.digest}"
        # Clients would resolve an id such as ".." as a path.
        id = quote(self.id, safe="") if self.id.strip(".") else self.id.replace(".", "%2E")
        return f"/v1/calls/{quote(first if self.digest else self.toolset, safe='')}/{id}"

    async def find(self, gateway: Gateway, caller: Caller, tenant: str | None) -> Row | None:
        """Its row, if the caller may see it. Raises Taken."""
        secret = gateway.location_secret
        if self.digest and not self.sender.startswith(_name_of(secret)):
            raise self._gone("other_ledger", "That location is of another ledger.")
        row = await gateway.look_up(caller, self.toolset, self.id, tenant)
        if row and self.digest and not self._names(row, caller, secret):
            is_own = self.sender == _sender(caller.principal.id, secret)
            # For the fleet's operator who names no tenant, it may be another tenant's call.
            is_sure = caller.tenant(tenant) is not None or "submit" in caller.roles
            if is_sure and (is_own or caller.sees(row)):
                raise Taken(self._conflict(row))
            return None
        return row if row and caller.sees(row) else None

    def _names(self, row: Row, caller: Caller, secret: bytes) -> bool:
        if self.sender != _sender(decoded(row["principal"]), secret) or not caller.sees(row):
            return False
        first = answerable(row["original"] or row["record"])
        if first is None:
            return False
        if bool(first.digest) != self.digest.endswith(_SEALED):
            if tool_name(first.tool) != self.tool:
                return False
            why = "That id's call has been sealed or erased, and can't be compared with this one."
            raise self._gone("not_comparable", why)
        digest = _from_keyed(first.digest, secret) if first.digest else call_digest(first, secret)
        return digest == self.digest

    def _gone(self, code: str, why: str) -> Problem:
        return Problem(410, code, f"{why} Ask at {Location(self.toolset, self.id).path}.")

    def _conflict(self, row: Row) -> Result:
        return Result(
            id=self.id,
            toolset=self.toolset,
            tenant=decoded(row["tenant"]),
            tool=self.tool,
            status="rejected",
            applied="no",
            error=Error(code="id_conflict", message=CONFLICT),
            finished_at=datetime.now(UTC),
        )


def _from_keyed(digest: str, secret: bytes) -> str:
    return hmac.digest(secret, digest.encode(), "sha256").hex()[:24] + _SEALED


def _name_of(secret: bytes) -> str:
    return hmac.digest(secret, b"name", "sha256").hex()[:4]


def _sender(principal: str | None, secret: bytes) -> str:
    text = f"principal {principal or ''}".encode(errors="replace")
    return _name_of(secret) + hmac.digest(secret, text, "sha256").hex()[:8]


async def _location(toolset: Segment, id: Segment) -> Location:
    if marked := _MARKED.fullmatch(toolset):
        return Location(marked[1], id, marked[2], marked[3], marked[4])
    return Location(toolset, id)


Located = Annotated[Location, Depends(_location)]
