"""What a workflow has decided. It is the call's checkpoint, so no lost attempt can add to it.

A step is in it before it is sent, and a failure before anything is undone. The steps' results are
in their own rows.
"""

from pydantic import BaseModel

from ...contracts.messages import Error


class Journal(BaseModel):
    # By number: a call's digest, or when a sleep ends, in seconds since the workflow's admission.
    steps: dict[int, str | float] = {}
    # Each time that the function was told of results: how many steps it had asked for, and which
    # had ended. Told the same again, its tasks take the same turns.
    rounds: list[tuple[int, list[int]]] = []
    failure: Error | None = None
    undos: dict[str, int] = {}  # by name, with the workflow's revision that sent each
