"""Tools that write notes with SQLAlchemy, and then end in every way."""

import asyncio
import contextlib
import enum
import os
from typing import Any

from sqlalchemy import JSON, func, insert, select, text
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from toolrail.tools import Context, RetryPolicy, ToolError, Toolset
from toolrail.tools.sqlalchemy import session_for


class Base(DeclarativeBase):
    pass


class Colour(enum.Enum):
    red = "red"


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    page: Mapped[str]
    line: Mapped[str]
    colour: Mapped[Colour] = mapped_column(default=Colour.red)
    plain: Mapped[Any] = mapped_column(JSON, default={"a": [1]})
    binary: Mapped[Any] = mapped_column(JSONB, default="5")


notes = Toolset("notes", partitions=1)
retry = RetryPolicy(attempts=2, base=0)
write = notes.write(key="{page}", effect="transactional", retry=retry)


@write
async def create(ctx: Context, page: str) -> None:
    """Make the table."""
    async with session_for(ctx) as session:
        await (await session.connection()).run_sync(Base.metadata.create_all)


@write
async def note(ctx: Context, page: str, then: str = "return") -> int:
    """Write with Core and with the ORM, and commit by habit."""
    async with session_for(ctx) as session:
        await session.execute(insert(Note), [{"page": page, "line": "core"}] * 2)
        await session.commit()
        session.add(last := Note(page=page, line="orm"))
    if then == "refuse":
        raise ToolError("refused", "No.")
    if then == "raise" or (then == "raise once" and ctx.attempt == 1):
        raise RuntimeError
    if then == "crash once" and ctx.attempt == 1:
        os._exit(9)
    return last.id


@notes.write(key="{page}", effect="transactional", retry=RetryPolicy(attempts=1), timeout=0.5)
async def hang(ctx: Context, page: str) -> None:
    """Commit, and then time out in a query."""
    async with session_for(ctx) as session:
        session.add(Note(page=page, line="early"))
        await session.commit()
        await session.execute(text("SELECT pg_sleep(20)"))


@write
async def recover(ctx: Context, page: str) -> None:
    """Go on after a broken constraint, and after a cancelled query."""
    async with session_for(ctx) as session:
        session.add(first := Note(page=page, line="first"))
        await session.commit()
        with contextlib.suppress(IntegrityError):
            await session.execute(insert(Note).values(page=page, line="undone"))
            await session.execute(insert(Note).values(id=first.id, page=page, line="twin"))
        await session.rollback()
    with contextlib.suppress(TimeoutError):
        async with session_for(ctx) as session:
            await session.execute(insert(Note).values(page=page, line="cancelled"))
            await asyncio.wait_for(session.execute(text("SELECT pg_sleep(20)")), 0.1)
    async with session_for(ctx) as session, session.begin():
        session.add(Note(page=page, line="last"))


@write
async def named(ctx: Context, page: str) -> int:
    """Count the named statements that a query of SQLAlchemy's makes."""
    async with session_for(ctx) as session:
        query = "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE '%myself%'"
        return await session.scalar(text(query))


@notes.read(key="{page}")
async def look(ctx: Context, page: str) -> list[Any]:
    """Give a page's last note, its count of notes, and what ctx.db makes of JSON."""
    async with session_for(ctx) as session:
        found = await session.stream_scalars(select(Note).filter_by(page=page).order_by(Note.id))
        last = (await found.all())[-1]
        count = await session.scalar(select(func.count()).where(Note.page == page))
    return [last.colour, last.plain, last.binary, count, await ctx.db.fetchval("SELECT '1'::jsonb")]
