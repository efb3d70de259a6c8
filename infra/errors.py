"""Failures whose message is all that the user needs."""


class ToolrailError(Exception):
    """Something that the user can mend. The message says what, and how."""


class Unreachable(ToolrailError, ConnectionError):
    """Kafka or PostgreSQL did not answer."""
