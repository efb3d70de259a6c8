"""The named queries of sql/*.sql."""

import re
from importlib.resources import files

_NAMED = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)
_REFERENCE = re.compile(r"\{(\w+)\}")


class Queries:
    """Each query is an attribute. In one, `{name}` stands for the schema or another query."""

    def __init__(self, schema: str) -> None:
        texts = {"schema": schema}
        for file in files(__package__).joinpath("sql").iterdir():
            _, *parts = _NAMED.split(file.read_text())
            for name, text in zip(parts[::2], parts[1::2], strict=True):
                texts[name] = _COMMENT.sub("", text).strip().removesuffix(";")

        def fill(text: str) -> str:
            return _REFERENCE.sub(lambda found: fill(texts[found[1]]), text)

        self._texts = {name: fill(text) for name, text in texts.items()}

    def __getattr__(self, name: str) -> str:
        return self._texts[name]
