"""A call's story."""

from .session import Session


class Calls(Session):
    pass
