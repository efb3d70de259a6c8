"""Backing up and restoring a namespace's schema, with PostgreSQL's own programs."""

import asyncio

from toolrail.infra.stack.programs import postgres_binaries


async def back_up(fleet):
    return await _run(fleet, "pg_dump", f"--schema={fleet.namespace}")


async def restore(fleet, backup):
    """With None for a backup, the schema is only dropped."""
    script = f"DROP SCHEMA {fleet.namespace} CASCADE;\n".encode() + (backup or b"")
    for _ in range(20):  # the drop can deadlock with a worker
        if await _run(
            fleet, "psql", "--single-transaction", "-vON_ERROR_STOP=1", "-f-", stdin=script
        ):
            return
    raise AssertionError("the backup could not be restored")


async def _run(fleet, program, *words, stdin=b""):
    """Give its output, or None if it met a deadlock."""
    process = await asyncio.create_subprocess_exec(
        postgres_binaries(None) / program,
        *words,
        f"--dbname={fleet.postgres}",
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    out, err = await process.communicate(stdin)
    if b"deadlock" in err:
        return None
    assert process.returncode == 0, err.decode()
    return out
