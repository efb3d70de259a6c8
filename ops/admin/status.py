"""The state of the fleet."""

from .session import Session


class Status(Session):
    pass
