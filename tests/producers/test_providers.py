import sys

import pytest

from toolrail.producers import Provider, ToolrailError


def test_what_is_missing_is_named_in_one_line(monkeypatch):
    with pytest.raises(ToolrailError, match=r"^Unknown model.*openai-chat:NAME.*$"):
        Provider("gpt")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(ToolrailError, match=r"^Set OPENAI_API_KEY.*$"):
        Provider("openai-chat:m")
    monkeypatch.delitem(sys.modules, "toolrail.producers.providers.openai_chat")
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(ToolrailError, match=r"^.*pip install 'toolrail\[openai\]'$"):
        Provider("openai-chat:m")
