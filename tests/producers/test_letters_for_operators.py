"""A dead write that must not be sent again stays the model's open call, at every door."""

from datetime import UTC, datetime

import pytest

from toolrail.contracts.messages import Error, Result
from toolrail.producers.repeats import is_final


@pytest.mark.parametrize(
    ("code", "retryable"),
    [("rolled_back", False), ("overtaken", False), ("retries_exhausted", True)],
)
def test_a_letter_is_a_final_answer_only_if_it_invites_another_try(code, retryable):
    result = Result(
        id="c",
        toolset="kit",
        tool="pay",
        status="dead",
        applied="no",
        error=Error(code=code, message="", retryable=retryable),
        finished_at=datetime.now(UTC),
    )
    assert is_final(result) == retryable
