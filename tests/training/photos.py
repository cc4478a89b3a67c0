"""Made-up photos of several sizes, in a folder for each colour."""

import numpy as np
from PIL import Image

SIZES = [(90, 70), (71, 101), (80, 80), (131, 67)]


def write_photos(folder, count=10, seed=0, sizes=SIZES):
    random = np.random.default_rng(seed)
    for number in range(count):
        name, tint = [("red", (90, 0, 0)), ("blue", (0, 0, 90))][number % 2]
        (folder / name).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray((random.integers(0, 160, (9, 9, 3)) + tint).astype(np.uint8))
        coarse.resize(sizes[number // 2 % len(sizes)], Image.NEAREST).save(folder / name / f"{number}.png")
    return folder
