"""Pictures whose class is decided by one patch, and where their heat lies."""

import numpy as np


def patched(count, side, seed=0):
    """Blurred noise with a patch of a quarter of the side: red and yellow squares, or blue and white stripes.

    Gives uint8 pictures (N, side, side, 3), their classes, and a mask (N, side, side) of each patch.
    """
    draws, size = np.random.default_rng(seed), side // 4
    coarse = draws.integers(70, 150, (count, 8, 8, 3))
    pictures = coarse.repeat(side // 8, 1).repeat(side // 8, 2) + draws.integers(
        -15, 15, (count, side, side, 3)
    )
    labels, masks = np.arange(count) % 2, np.zeros((count, side, side), bool)
    rows, columns = np.indices((size, size)) // (size // 4)
    checked = np.where(((rows + columns) % 2)[..., None], [255, 0, 0], [255, 230, 0])
    striped = np.where((columns % 2)[..., None], [0, 0, 255], [255, 255, 255])
    for number, (top, left) in enumerate(draws.integers(side // 8, side - size - side // 8, (count, 2))):
        place = number, slice(top, top + size), slice(left, left + size)
        pictures[place], masks[place] = (checked, striped)[labels[number]], True
    return pictures.astype(np.uint8), labels, masks


def on_patch(heat, mask):
    """Whether the hottest cell touches the patch, and how much denser the heat is there than on average."""
    covered = mask.reshape(len(heat), -1, mask.shape[1]).mean(1).reshape(*heat.shape, -1).mean(2)
    warm = heat.clip(0)
    return bool(covered.flat[heat.argmax()]), (warm * covered).sum() / covered.sum() / warm.mean()
