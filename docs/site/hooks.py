"""Makes pages that are written for the repository and its tests fit the site."""

import posixpath
import re
from pathlib import Path


def on_config(config):
    _, *sections = Path(config.docs_dir, "README.md").read_text().split("\n## ")
    config.nav = ["README.md"]
    for section in sections:
        links = re.findall(r"\[(.*)\]\((.*)\)", section)
        config.nav.append({section.partition("\n")[0]: [dict([link]) for link in links]})


def on_page_markdown(markdown, *, page, **_):
    def link(match):
        path = posixpath.normpath(posixpath.join("docs", page.file.src_uri, "..", match[2]))
        return match[0] if path.startswith("docs/") else f"{match[1]} (`{path}` in the repository)"

    markdown = re.sub(r"<!--.*?-->", "", markdown, flags=re.DOTALL)  # set-up for the tests
    markdown = re.sub(r"^(```\w+) (?:file=(\S+))?.*", fence, markdown, flags=re.MULTILINE)
    return re.sub(r"\[([^\]]*)\]\((\.\./[^)#]*)[^)]*\)", link, markdown)


def fence(match):
    return f"`{match[2]}`:\n\n{match[1]}" if match[2] else match[1]
