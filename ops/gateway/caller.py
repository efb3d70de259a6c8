"""Who holds a token, and what they may see."""

from dataclasses import dataclass
from typing import Self

from ...contracts.messages import RANKS, Principal, Priority
from ...infra.ledger import Row, decoded
from .keys import Key, Role
from .problems import Problem


@dataclass(frozen=True, kw_only=True)
class Caller:
    principal: Principal
    roles: frozenset[str]
    key_id: str | None = None
    sees_fleet: bool = False
    acts_for_users: bool = False
    rate: str | None = None
    max_priority: Priority = "normal"  # for an end user, who has no key

    @classmethod
    def of(cls, key: Key) -> Self:
        return cls(
            principal=Principal(id=key.principal, tenant=key.tenant),
            roles=frozenset(key.roles),
            key_id=key.id,
            sees_fleet="operate" in key.roles and key.tenant is None,
            acts_for_users=key.acts_for_users,
            rate=key.rate,
            max_priority=key.max_priority,
        )

    @property
    def name(self) -> object:
        """Whose requests are counted together."""
        return self.key_id or (self.principal.tenant, self.principal.id)

    def require(self, *roles: Role) -> None:
        if self.roles.isdisjoint(roles):
            raise Problem(403, "missing_role", f"This needs the role {' or '.join(roles)}.")

    def require_fleet(self) -> None:
        if not self.sees_fleet:
            raise Problem(403, "missing_role", "This needs an operate key with no tenant.")

    def tenant(self, asked: str | None = None) -> str | None:
        """As `Admin` takes it: None for any, and "" for calls with no tenant."""
        own = self.principal.tenant or ""
        if not self.sees_fleet and asked not in (None, own):
            raise Problem(403, "other_tenant", "This token is for another tenant.")
        return asked if self.sees_fleet else own

    @property
    def only_principal(self) -> str | None:
        """Whose calls it sees, unless it sees all of its tenant's."""
        sees_tenant = self.acts_for_users or self.roles & {"approve", "operate"}
        return None if sees_tenant else self.principal.id

    def sees(self, call: Row) -> bool:
        tenant, principal = decoded(call["tenant"]) or "", decoded(call["principal"])
        return self.tenant() in (None, tenant) and self.only_principal in (None, principal)

    def owns(self, call: Row) -> bool:
        """Whether it could send the call again, and so get its result with nothing redacted."""
        own = self.acts_for_users or decoded(call["principal"]) == self.principal.id
        return own and "submit" in self.roles and decoded(call["tenant"]) == self.principal.tenant

    def speaks_for(self, named: Principal | None) -> Principal:
        """The principal of a call whose body names this one."""
        if not (self.acts_for_users and named):
            return self.principal
        if (named.tenant or self.principal.tenant) != self.principal.tenant:
            raise Problem(403, "other_tenant", "This key acts only for its own tenant's users.")
        filled = {"id": named.id or self.principal.id, "tenant": self.principal.tenant}
        return named.model_copy(update=filled)

    def priority(self, asked: Priority | None) -> Priority | None:
        """That of a call whose body asks for this one."""
        if RANKS[asked] <= RANKS[self.max_priority]:
            return asked
        if asked is None:
            return self.max_priority
        detail = f"This token's calls may have no priority above {self.max_priority}."
        raise Problem(403, "priority_too_high", f"{detail} Nothing was sent.")

    def actor(self, named: str | None = None) -> str | None:
        """Who a decision is recorded as coming from."""
        return named if self.acts_for_users and named else self.principal.id
