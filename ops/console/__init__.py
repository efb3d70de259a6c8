"""The console: pages that the gateway renders. They work without their one script."""

from fastapi import APIRouter

from . import assets, calls, decisions, letters, login, overview, timelines
from .problems import show_problem as show_problem
from .unread import UnreadCounts as UnreadCounts

router = APIRouter()
for _part in (assets, login, overview, calls, timelines, letters, decisions):
    router.include_router(_part.router)
