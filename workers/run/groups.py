"""What a group of exceptions says, such as a TaskGroup raises."""

from collections.abc import Iterator

from ...tools import ToolError, TryAgain


def members(error: BaseException) -> Iterator[BaseException]:
    """At every depth. An exception that is no group is its own member."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from members(each)
    else:
        yield error


def as_one(group: BaseException) -> ToolError | TryAgain | None:
    """None if any member is a fault. A final no outweighs a request to try again."""
    errors = list(members(group))
    final = [each for each in errors if isinstance(each, ToolError)]
    busy = [each for each in errors if isinstance(each, TryAgain)]
    if len(final) + len(busy) < len(errors):
        return None
    message = "\n".join(dict.fromkeys(each.message for each in final or busy if each.message))
    if final:
        retryable = all(each.retryable for each in final)
        return ToolError(final[0].code, message, details=final[0].details, retryable=retryable)
    waits = [each.after for each in busy if each.after is not None]
    return TryAgain(message, after=max(waits, default=None))
