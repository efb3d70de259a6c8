"""A call's keys, and their partitions. docs/reference/keys.md has the rules for other languages."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from .arguments.reader import ArgumentReader
from .bounds import MAX_KEYS
from .messages import Principal, ToolSpec
from .templates import KeyTemplate, pick, shape_of, unusable

Keys = tuple[str, ...]  # each once. The call travels by the first one's partition.


class KeyTemplates:
    """All of a tool's templates. One that can't work raises ValueError."""

    def __init__(self, texts: Sequence[str], schema: dict[str, Any] | None = None) -> None:
        self._templates = [KeyTemplate(text, schema=schema) for text in texts]
        self.paths = {f: path for each in self._templates for f, path in each.paths.items()}
        self.has_lists = any(each.lists for each in self._templates)
        self._only = self._templates[0] if len(texts) == 1 and not self.has_lists else None

    def render(self, arguments: Mapping[str, Any], principal: Principal | None) -> Keys:
        """Raises InvalidArguments or MissingPrincipal."""
        return self.fill({f: pick(arguments, path) for f, path in self.paths.items()}, principal)

    def fill(self, values: Mapping[str, Any], principal: Principal | None) -> Keys:
        """Like `render`, from what `pick` finds at each of `paths`."""
        if self._only:
            return (self._only.fill(values, principal),)
        keys: dict[str, None] = {}
        for template in self._templates:
            for each in template.each(values):
                keys[template.fill(each, principal)] = None
                if len(keys) > MAX_KEYS:
                    lists = (name for one in self._templates for name in one.lists[:1])
                    text = f"names too many records: a call holds {MAX_KEYS} keys. Split it up"
                    raise unusable(", ".join(dict.fromkeys(lists)), text)
        return tuple(keys)


class KeyReader:
    """Computes a worker's keys from the catalog alone."""

    def __init__(self, spec: ToolSpec) -> None:
        self._templates = KeyTemplates(spec.keys, spec.input_schema)
        self._reader = ArgumentReader(spec.input_schema) if spec.keys else None
        self._is_flat = all(len(path) == 1 for path in self._templates.paths.values())

    def keys(self, raw: object, principal: Principal | None) -> Keys:
        """Raises InvalidArguments or MissingPrincipal."""
        return self._templates.render(self._reader.read(raw), principal) if self._reader else ()

    def route(self, raw: Any, principal: Principal | None) -> Keys:
        """As `keys`, but it may overlook what is wrong with arguments that are in no key."""
        if self._reader and self._is_flat and self._reader.scalars.fit(raw, self._templates.paths):
            return self._templates.fill(raw, principal)
        return self.keys(raw, principal)


def may_run_together(templates: Iterable[str], others: Iterable[str]) -> bool:
    """Whether two versions of a tool keep a record's calls in order, or one asks for no order."""
    one, other = set(map(shape_of, templates)), set(map(shape_of, others))
    return not one or not other or bool(one & other)


def spelled(templates: Sequence[str]) -> str:
    """As a tool declares them, for a message."""
    return repr(list(templates) if len(templates) > 1 else next(iter(templates), None))


# Hashing is pure Python, and keys come back. With keys of the usual size it takes 6 MB.
@lru_cache(maxsize=2**15)
def partition_for(key: str, count: int) -> int:
    """The partition that Java's client gives this key: murmur2 of its UTF-8 bytes."""
    data = key.encode()
    factor, mask = 0x5BD1E995, 0xFFFFFFFF
    words, spare = divmod(len(data), 4)
    state = 0x9747B28C ^ len(data)
    for word in struct.unpack_from(f"<{words}I", data):
        word = word * factor & mask
        state = (state * factor ^ (word ^ word >> 24) * factor) & mask
    if spare:
        state = (state ^ int.from_bytes(data[-spare:], "little")) * factor & mask
    state = (state ^ state >> 13) * factor & mask
    return ((state ^ state >> 15) & 0x7FFFFFFF) % count
