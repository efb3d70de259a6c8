"""The two files that the pages load."""

from importlib.resources import files

from fastapi import APIRouter, Response

router = APIRouter()

_FOLDER = files(__package__) / "public"


@router.get("/console.css")
async def style() -> Response:
    return Response((_FOLDER / "console.css").read_bytes(), media_type="text/css")


@router.get("/icon.svg")
async def icon() -> Response:
    return Response((_FOLDER / "icon.svg").read_bytes(), media_type="image/svg+xml")
