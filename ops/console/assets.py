"""The files that the pages load."""

from importlib.resources import files
from typing import Literal

from fastapi import APIRouter, Response

router = APIRouter()

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@router.get("/console.{kind}")
async def asset(kind: Literal["css", "js", "svg"]) -> Response:
    file = files(__package__) / "public" / f"console.{kind}"
    return Response(file.read_bytes(), media_type=_TYPES[kind])
