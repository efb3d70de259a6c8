"""Operating a namespace: `Admin`, and the commands that are built on it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .admin import Admin, NotFound

__all__ = ["Admin", "NotFound"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `toolrail --help` need not load the drivers."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import admin

    return getattr(admin, name)
