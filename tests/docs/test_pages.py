"""Every example in README.md and docs/ runs. examples.py says how to write one.

A page starts in an empty folder, with a namespace and a database of its own on the tests' servers.
In what it prints, the namespace reads `toolrail`.
"""

import os
import re
import shlex
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.docs.examples import Reader, examples
from tests.docs.scripted_model import scripted_model
from tests.support.fleet import ROOT, TOOLRAIL

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
async def database(fleet):
    """The examples' tables have plain names, which would clash in a shared database."""
    await fleet.db.execute(f"CREATE DATABASE {fleet.namespace}")
    yield urlsplit(fleet.postgres)._replace(path=f"/{fleet.namespace}").geturl()
    await fleet.db.execute(f"DROP DATABASE {fleet.namespace} WITH (FORCE)")


@pytest.fixture
def path(stack, tmp_path):
    """Only `up` sees the tests' stack, so a page's `down` can't stop it under the other tests."""
    command = tmp_path / "bin" / "toolrail"
    command.parent.mkdir()
    command.write_text(
        "#!/bin/sh\n"
        f'[ "$1" = up ] && export TOOLRAIL_HOME={shlex.quote(str(stack.home))}\n'
        f'exec {shlex.join(TOOLRAIL)} "$@"\n'
    )
    tester = command.with_name("pytest")  # the plugin would start a stack of its own
    tester.write_text(
        f"#!/bin/sh\nexport TOOLRAIL_HOME={shlex.quote(str(stack.home))}\n"
        f'exec {shlex.quote(sys.executable)} -m pytest "$@"\n'
    )
    for file in (command, tester):
        file.chmod(0o755)
    folders = [command.parent, Path(sys.executable).parent, os.environ["PATH"]]
    return os.pathsep.join(map(str, folders))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
def test_examples_run(page, fleet, database, path, tmp_path, monkeypatch):
    folder, turns = tmp_path / "page", []
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    settings = fleet.env(postgres=database, log_format="text")  # as on a terminal
    with scripted_model(turns) as model:
        for name, value in (settings | model | {"PATH": path}).items():
            monkeypatch.setenv(name, value)
        try:
            with Reader(tmp_path, aliases={fleet.namespace: "toolrail"}, turns=turns) as reader:
                reader.follow(page)
        finally:
            for module in folder.glob("*.py"):  # another page may have a file of the same name
                sys.modules.pop(module.stem, None)
    assert not turns, "the model was never asked for these turns"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = []
    for link, file, anchor in re.findall(r"\]\((([^):#]*)#?([^):]*))\)", page.read_text()):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
