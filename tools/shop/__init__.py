"""Order support for a small shop. Run it with `toolrail worker toolrail.tools.shop:shop`."""

from .toolset import shop

__all__ = ["shop"]
