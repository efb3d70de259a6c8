"""What a check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """`failed` is wrong now. `warning` loses data when a machine is lost, or went unchecked."""

    status: Literal["ok", "warning", "failed"]
    check: str
    message: str
    fix: str | None = None
