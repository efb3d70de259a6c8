"""An exception must cross a process pool or a task queue as itself."""

import copy
import importlib
import pickle

import pytest

from toolrail.contracts.messages import Error, Result
from toolrail.tools import ToolError

PACKAGES = "contracts", "ops", "producers", "tools", "tools.mcp", "tools.shop", "workers"
REFUSED = Result(id="c-1", toolset=None, tool="t", status="error", finished_at="2030-01-01T00:00Z")
FAILED = REFUSED.model_copy(update={"error": Error(code="forbidden", message="No.")})
MADE = {
    "BadToken": lambda kind: kind(),
    "CallFailed": lambda kind: kind(FAILED),
    "NotSent": lambda kind: kind(REFUSED),
    "RunBusy": lambda kind: kind(),
    "SendFailed": lambda kind: kind("c-1", TimeoutError("late")),
    "ToolError": lambda kind: kind("code", "No.", details={"a": 1}, retryable=True),
    "TryAgain": lambda kind: kind("Busy.", after=3),
    "NoSuchOrder": lambda kind: kind("A-1"),
}


class NoSuchOrder(ToolError):
    def __init__(self, order):
        super().__init__("no_such_order", f"There is no {order}.")


def public_exceptions():
    for package in PACKAGES:
        module = importlib.import_module(f"toolrail.{package}")
        for each in (getattr(module, name) for name in module.__all__):
            if isinstance(each, type) and issubclass(each, BaseException):
                yield each


@pytest.mark.parametrize("kind", [*public_exceptions(), NoSuchOrder])
def test_an_exception_survives_pickle_and_copy(kind):
    error = MADE.get(kind.__name__, lambda kind: kind("c-1"))(kind)
    error.add_note("A note.")
    pickled = [pickle.dumps(error, number) for number in range(pickle.HIGHEST_PROTOCOL + 1)]
    for again in copy.copy(error), copy.deepcopy(error), *map(pickle.loads, pickled):
        assert (type(again), str(again), again.args) == (kind, str(error), error.args)
        assert vars(again) == vars(error)
