"""Places in a list, as text from which a later request can go on."""

from datetime import UTC, datetime, timedelta

from ..filters import BadFilter

EPOCH = datetime.fromtimestamp(0, UTC)
_TICK = timedelta(microseconds=1)


class BadCursor(BadFilter):
    def __init__(self) -> None:
        super().__init__("`after` is not the cursor of an item in this list.")


def cursor(at: datetime, tie: bytes) -> str:
    return f"{(at - EPOCH) // _TICK}-{tie.hex()}"


def read_cursor(text: str) -> tuple[datetime, bytes]:
    try:
        ticks, tie = text.split("-")
        return EPOCH + int(ticks) * _TICK, bytes.fromhex(tie)
    except (ValueError, OverflowError):
        raise BadCursor from None


def read_number(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19):
        raise BadCursor
    return int(text)
