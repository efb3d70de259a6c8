"""From a token and an outcome to the record that completes a deferred call."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..contracts.messages import Call, CatalogEntry, Result
from ..contracts.plain import plain
from ..contracts.tokens import BAD_TOKEN, NO_SUCH_TOKEN, Token
from ..infra.errors import ToolrailError
from .outgoing import make_call


class BadToken(ToolrailError, ValueError):
    """The token is forged, cut short, or of another namespace. Nothing was changed."""

    def __init__(self) -> None:
        super().__init__(NO_SUCH_TOKEN)


def make_completion(token: str, output: Any, error: Mapping[str, Any] | None) -> tuple[Token, Call]:
    """Raises BadToken for one that has not even a token's form, and ValueError for the rest."""
    claimed = Token.claimed(token.strip()) if isinstance(token, str) else None
    if not claimed:
        raise BadToken
    try:
        outcome = plain({"output": output, "error": error})
    except (TypeError, ValueError, RecursionError) as cause:
        raise ValueError(f"the output or the error is not JSON: {cause}") from None
    return claimed, make_call({"tool": "-", "complete": {"token": token.strip(), **outcome}})


def entry_for(token: Token, entries: Iterable[CatalogEntry]) -> CatalogEntry | None:
    """Any of its toolset, which all have the same topic."""
    return next((entry for entry in entries if entry.toolset == token.toolset), None)


def completed(answer: Result) -> Result:
    """Only a worker can tell a forged token that has the right form."""
    if answer.status == "rejected" and answer.error and answer.error.code == BAD_TOKEN:
        raise BadToken
    return answer
