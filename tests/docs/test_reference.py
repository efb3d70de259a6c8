"""The generated pages say what the code says."""

import runpy

from tests.support.fleet import ROOT


def test_the_reference_is_current_and_has_every_setting():
    generator = runpy.run_path(str(ROOT / "docs/site/reference.py"))
    pages = generator["pages"]()
    for path, text in pages.items():
        assert path.read_text() == text, "run `make reference`"
    names = {name for kind in generator["SETTINGS"].values() for name in kind.model_fields}
    settings = pages[ROOT / "docs/reference/settings.md"]
    assert [name for name in names if f"| `TOOLRAIL_{name.upper()}` |" not in settings] == []
