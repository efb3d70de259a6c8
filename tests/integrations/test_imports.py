import subprocess
import sys

import pytest

HEAVY = {
    *("pydantic_ai", "langchain", "langchain_core", "langgraph", "agents"),
    *("openai", "anthropic", "mcp", "asyncpg", "sqlalchemy", "psycopg", "sqlite3"),
}


def python(code):
    return subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)


def test_producers_load_no_framework_sdk_or_driver():
    loaded = set(python("import sys, toolrail.producers; print(*sys.modules)").stdout.split())
    assert "toolrail.producers" in loaded
    assert not loaded & HEAVY


@pytest.mark.parametrize("extra", ["pydantic-ai", "langchain", "openai-agents"])
def test_a_missing_extra_is_named(extra):
    hide = f"import sys; sys.modules.update(dict.fromkeys({HEAVY}))"
    ran = python(f"{hide}; import toolrail.producers.{extra.replace('-', '_')}")
    assert ran.stderr.endswith(f"pip install 'toolrail[{extra}]'\n")
