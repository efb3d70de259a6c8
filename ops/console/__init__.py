"""The console: pages that the gateway renders, with no script in them."""

from fastapi import APIRouter

from . import assets, calls, letters, login, overview, receipts
from .render import show_problem as show_problem

router = APIRouter()
for _part in (assets, login, overview, calls, letters, receipts):
    router.include_router(_part.router)
