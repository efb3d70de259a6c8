"""What both the commands and the pytest plugin say."""


def never_uses_db(tool: str) -> str:
    return (
        f"{tool} is transactional, but none of its successes has used ctx.db. What it writes in "
        "any other way is not rolled back, and can happen twice. Use ctx.db, or another effect."
    )
