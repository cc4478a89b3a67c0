"""Examples of one subject, such as photos of one patient, that a random split puts on both sides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from .options import quoted

Tagged = Sequence[tuple[str, Any]]  # each example's id and target


def group_notes(name: str, train: Tagged, held: Tagged) -> list[str]:
    """A note, if the id in the column `name` tells the target of many validation examples."""
    known = {key: target for key, target in train if key}
    pairs = [(known[key], target) for key, target in held if key in known]
    if len(known) < 10 or len(pairs) < max(5, len(held) / 10):
        return []
    agreeing = sum(one == other for one, other in pairs)
    commonest = max(Counter(target for _, target in pairs).values())  # so many may agree by chance
    if len(pairs) - agreeing >= 0.1 * (len(pairs) - commonest):
        return []
    return [
        f"{len(pairs) / len(held):.0%} of the validation examples share their {quoted(name)}, and with it "
        "the target, with a training example, so the scores may be too good. To keep each on one side, add "
        "a column named split, with train or valid in each row."
    ]
