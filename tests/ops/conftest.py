from tests.support.chat import chat
from tests.support.desk import desk

__all__ = ["chat", "desk"]
