"""What `toolrail tools check` reports."""

from dataclasses import dataclass
from typing import Literal

Rule = Literal["vague", "overlap", "undescribed", "enum", "wide", "rejected"]


@dataclass(frozen=True)
class Finding:
    tool: str | None  # None for the list as a whole
    parameter: str | None
    rule: Rule
    problem: str
    fix: str
