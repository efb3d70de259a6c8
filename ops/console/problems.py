"""Showing what went wrong. A form of a call comes back on the call's page, with what was typed."""

import contextlib
import re

from fastapi import Request, Response

from ...infra.errors import ToolrailError
from ..admin.session import LETTER
from ..admin.story import Story
from ..gateway.problems import Problem
from .calls import call_page, named, story_of
from .render import TICKS, relative, render
from .visit import LoggedOut, Visit

_FLAG = re.compile("with --(include-unknown|include-overtaken|ignore-deadline)")


async def show_problem(request: Request, problem: Problem) -> Response:
    if "text/html" not in request.headers.get("accept", ""):
        return problem.response()
    status, visit = problem.status_code, getattr(request.state, "visit", None)
    sent = (await request.form()).items() if getattr(request.state, "is_own_form", False) else ()
    typed = {
        name: str(value) for name, value in sent if name not in ("csrf", "key", "next", "user")
    }
    if isinstance(problem, LoggedOut) and typed:
        error = "Your login has ended, and nothing was done. What you typed is kept."
        return render(
            request, "login.html", status=403, next=problem.back, error=error, typed=typed
        )
    if visit and request.method == "POST" and request.url.path.startswith("/call/"):
        with contextlib.suppress(ToolrailError, Problem, KeyError):
            return await _on_its_page(visit, problem, typed)
    response = render(request, "problem.html", status=status, problem=problem, typed=typed)
    response.headers.update(problem.headers or {})
    return response


async def _on_its_page(visit: Visit, problem: Problem, typed: dict[str, str]) -> Response:
    query, action = visit.request.query_params, visit.request.url.path.removeprefix("/call/")
    story = await story_of(
        visit, await named(visit, query["toolset"], query["id"], query["tenant"])
    )
    error = _FLAG.sub(lambda m: f"with “{TICKS[m[1].replace('-', '_')]}” ticked", problem.detail)
    states = ("awaiting",) if action in ("approve", "deny") else LETTER
    is_late = story.state not in states or str(story.revision) != query.get("revision")
    if is_late and action != "cancel" and problem.status_code in (404, 409):
        error = f"Nothing more was done. {_what_came_first(story)}"
    form = {
        "error": error,
        **({"unused": typed} if is_late else {"typed": typed, "action": action}),
    }
    return await call_page(visit, story, status=problem.status_code, **form)


def _what_came_first(story: Story) -> str:
    if story.code == "expired" and story.finished_at:
        return f"It expired {relative(story.finished_at)}."
    if last := next((each for each in reversed(story.events) if each.actor), None):
        return f"It was {last.kind} by {last.actor}, {relative(last.at)}."
    return f"It is {story.state} by now."
