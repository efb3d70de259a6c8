"""The messages that producers and workers exchange."""

from .messages import (
    Call,
    CatalogEntry,
    DeadLetter,
    Error,
    Notice,
    Principal,
    Reply,
    Result,
)

__all__ = ["Call", "CatalogEntry", "DeadLetter", "Error", "Notice", "Principal", "Reply", "Result"]
