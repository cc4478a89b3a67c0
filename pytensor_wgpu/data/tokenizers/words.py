"""GPT-2's rule for cutting text into words, within which alone tokens merge."""

from __future__ import annotations

import re
import unicodedata
from functools import cache

# Unicode's White_Space. Python's \s also takes the four separators from \x1c on.
_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"

# No word goes on from a visible character into a space, so these runs can be encoded, and remembered, alone.
find_runs = re.compile(f"[{_SPACE}]*+[^{_SPACE}]+|[{_SPACE}]+").findall


def find_words(text: str) -> list[str]:
    return _pattern(text.isascii()).findall(text)


@cache
def _pattern(ascii_only: bool) -> re.Pattern[str]:
    # `re` has no \p{L} or \p{N}. Its \w is both and "_"; its \d lacks numerals such as ² and Ⅷ.
    characters = "" if ascii_only else map(chr, range(0x20000))
    numerals = {ord(each) for each in characters if unicodedata.category(each) in ("Nl", "No")}
    starts = sorted(point for point in numerals if point - 1 not in numerals)
    ends = sorted(point for point in numerals if point + 1 not in numerals)
    ranges = "".join(f"{chr(start)}-{chr(end)}" for start, end in zip(starts, ends, strict=True))
    return re.compile(
        rf"'(?:[stmd]|re|ve|ll)| ?[^\W\d_{ranges}]+| ?[\d{ranges}]+| ?(?:[^\w{_SPACE}]|_)+"
        rf"|[{_SPACE}]+(?![^{_SPACE}])|[{_SPACE}]+"
    )
