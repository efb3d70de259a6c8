"""A wrong example must fail, or the pages' tests say nothing."""

import pytest
from jsonschema import ValidationError

from tests.docs.examples import Reader


@pytest.fixture
def follow(tmp_path, monkeypatch):
    def follow(*blocks):
        page = tmp_path / "page.md"
        page.write_text("".join(f"```{block}\n```\n" for block in blocks))
        with Reader(tmp_path) as reader:
            reader.follow(page)

    monkeypatch.chdir(tmp_path)
    return follow


def test_blocks_build_on_each_other(follow):
    follow(
        "toml file=a.toml\nn = 1",
        "sh\nexport NAME=a.toml",
        "console\n$ cat \\\n  $NAME\nn = ...\n$ false  # exits 1",
        "console\n$ (echo 09:30:00 INFO ready; sleep 600) &\n12:00:00 INFO ready\n$ kill %1",
        "console retry\n$ echo x >> tries; wc -l < tries\n3",
        "python\nimport asyncio\nn = await asyncio.sleep(0, 1)",
        "python raises\nprint(n)\nn / 0",
        "text output\n1\nZeroDivisionError: ...",
        'sh skip="it would fail"\nfalse',
    )


@pytest.mark.parametrize(
    "blocks",
    [
        ["python\nassert False"],
        ["python raises\npass"],
        ["python\nprint(12)", "text output\n1"],
        ["console\n$ echo a; echo b\na"],
        ["console\n$ false"],
        ["console\n$ true  # exits 1"],
        ["console\n$ echo failed &\nready"],
        ["console\necho no prompt"],
        ["sh\nfalse\ntrue"],
        ['json schema=call\n{"id": "c-1"}'],
        ["json shema=call\n{}"],
        ["ruby\nputs 1"],
        ["\nno language"],
    ],
    ids=str,
)
def test_a_wrong_example_fails_and_is_named(follow, blocks):
    with pytest.raises((AssertionError, ValidationError), match=r"page\.md:\d+"):
        follow(*blocks)
