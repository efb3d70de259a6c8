from tests.gateway.front import front

__all__ = ["front"]
