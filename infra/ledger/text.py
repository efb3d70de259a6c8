"""Users' text is stored as bytea, since text and jsonb refuse NUL."""


def encoded(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def decoded(data: bytes | None) -> str | None:
    return None if data is None else data.decode()
