"""Masking secrets in free text, without the mask itself telling what they are.

Whoever knows what a text would have said can read a mask in it. So text that is shown elsewhere is
never masked, and where it can't be told from a secret, the text is withheld.
"""

import json
import operator
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import takewhile

from ..jsontext import printable

MASK = "[redacted]"
_HEAD_CHARS = 12  # a value that a message has cut short is known by this much of it
_WORD_CHARS = 200  # of the word around a secret, on each side
_MAX_SECRETS = 200  # searched for in text. With more, the whole text is withheld.
# From these lengths on, a text that has a secret in it has a copy, and not a coincidence.
_RARE_CHARS, _RARE_DIGITS = 6, 8

# What is the same for every call: a traceback's frames and source lines, and toolrail's own words.
_FIXED = (
    r'^([ |]*)File ".*", line \d+, in .*(?:\n\1  .*)*'
    r"|Traceback \(most recent call last\):|Gave up after \d+ attempts?\. The last said:"
    r"|The tool did not finish within [\d.]+ s\.|It may work later\."
    r"|It may or may not have taken effect\. Do not send it again: a person must check\."
)
_REST_OF_WORD = re.compile(r"\A(?:[-.]?\w)*")
_MORE_DIGITS = re.compile(r"\d|\.(?!0(?!\d))\d")  # 737.0 is still 737

Span = tuple[int, int]


class Ambiguous(Exception):
    """Both showing and masking it would give a secret away."""


class Masker:
    """`labels` are shown as they are. So are `values`, unless they hold a copy of a secret."""

    def __init__(
        self, secrets: Collection[str], labels: Collection[str], values: Collection[str], fixed: str
    ) -> None:
        """`fixed` is a pattern for further text that does not depend on the call."""
        self._too_many = len(secrets) > _MAX_SECRETS
        self._forms = {form for secret in secrets for form in _spellings(secret) if form}
        self._rare = set(filter(_is_rare, self._forms))
        self._labels, self._values = labels, values
        self._fixed = re.compile(f"{_FIXED}|{fixed}" if fixed else _FIXED, re.MULTILINE)

    def has_copy(self, text: str) -> bool:
        if text in self._labels:
            return False
        return self._too_many or any(form in text for form in self._rare)

    @cached_property
    def _public(self) -> set[str]:
        shown = (*self._labels, *(value for value in self._values if not self.has_copy(value)))
        return {form for text in shown for form in _spellings(text)}

    def masked(self, text: str) -> str:
        """Raises Ambiguous."""
        if self._too_many:
            return MASK
        kept, at = list[str](), 0
        for start, end in sorted(span for form in self._forms for span in self._spans(form, text)):
            if start >= at:
                kept += text[at:start], MASK
            at = max(at, end)
        return "".join(kept) + text[at:]

    def withheld(self, text: str) -> str:
        """With only what is the same for every call."""
        kept, at = list[str](), 0
        for fixed in self._fixed.finditer(text):
            kept += _blank(text[at : fixed.start()]), fixed[0]
            at = fixed.end()
        return "".join(kept) + _blank(text[at:])

    def _spans(self, form: str, text: str) -> Iterator[Span]:
        if not (found := list(_occurrences(form, text))):
            return
        known = bytearray(len(text))
        for start, end in self._known(form, text):
            known[start:end] = b"\1" * (end - start)
        for start, end in found:
            if not all(known[start:end]):
                if form in self._public:
                    raise Ambiguous
                yield _whole_word(text, start, end)

    def _known(self, form: str, text: str) -> Iterator[Span]:
        """Where the text says what its reader knows anyway."""
        yield from (each.span() for each in self._fixed.finditer(text))
        for public in self._public:
            if form[:_HEAD_CHARS] in public and public != form:
                at = -len(public)
                while (at := text.find(public, at + len(public))) >= 0:
                    yield at, at + len(public)


def _occurrences(form: str, text: str) -> Iterator[Span]:
    end = 0
    for found in re.finditer(re.escape(form[:_HEAD_CHARS]), text):
        if (start := found.start()) >= end:
            agree = map(operator.eq, form, text[start : start + len(form)])
            end = start + sum(takewhile(bool, agree))
            if _is_rare(form) or not _is_part(text, start, end):
                yield start, end


def _is_part(text: str, start: int, end: int) -> bool:
    """Whether it is only a piece of a longer number or word, as 737 is of 17370."""
    before = text[max(0, start - 2) : start]
    if re.fullmatch(r"\\[nrt]", before):  # an escape, and no letter
        before = ""
    return bool(
        (text[start].isdigit() and re.search(r"\d\.?\Z", before))
        or (text[start].isalpha() and before[-1:].isalpha())
        or (text[end - 1].isdigit() and _MORE_DIGITS.match(text, end))
        or (text[end - 1].isalpha() and text[end : end + 1].isalpha())
    )


def _whole_word(text: str, start: int, end: int) -> Span:
    """What is left of a word would say which of its characters are the secret."""
    before, after = text[max(0, start - _WORD_CHARS) : start][::-1], text[end : end + _WORD_CHARS]
    left, right = (len(_REST_OF_WORD.findall(side)[0]) for side in (before, after))
    return start - left, end + right


def _blank(text: str) -> str:
    return text.replace(text.strip(), MASK, 1) if text.strip() else text


def _is_rare(secret: str) -> bool:
    return len(secret) >= (_RARE_DIGITS if secret.isdigit() else _RARE_CHARS)


def _spellings(value: str) -> set[str]:
    as_json = (json.dumps(value, ensure_ascii=only)[1:-1] for only in (True, False))
    return {value, value.strip(), repr(value)[1:-1], printable(value), *as_json}
