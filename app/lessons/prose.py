"""A lesson's words as elements. Only **bold** and `code` mean anything; all else, tags included, is text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..ui import Child, h

_MARKED = re.compile(r"\*\*([^*]+)\*\*|`([^`]+)`")
_NUMBERED = re.compile(r"\d{1,2}[.)]\s+")


def marked(paragraph: str) -> Child:
    parts = _MARKED.split(paragraph)  # plain, bold, code, plain, ...
    tags = (None, "strong", "code")
    return [h(tag, part) if (tag := tags[n % 3]) else part for n, part in enumerate(parts) if part]


def sorted_out(guidance: Iterable[str]) -> tuple[list[str], list[str]]:
    """The plain paragraphs, and the numbered ones without their numbers."""
    found = [(_NUMBERED.match(each), each) for each in guidance]
    return [each for number, each in found if not number], [
        each[number.end() :] for number, each in found if number
    ]
