"""The definition of the random numbers, which every backend reproduces bit for bit.

Element `i` of draw `n` is the first word of Threefry-2x32-20 (Salmon et al., 2011) on the counter `(i, n)`.
Normal numbers come from those bits through a table of the inverse distribution function, interpolated in
integers, because `log` and `cos` round differently from one adapter to the next.
"""

from functools import cache
from statistics import NormalDist

import numpy as np

THREEFRY_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
THREEFRY_PARITY = 0x1BD11BDA
THREEFRY_ROUNDS = 20

# Attention's dropout draws for this many queries at a time, as (query, batch and head, key). Each block adds
# its number to the second word of the key.
ATTENTION_BLOCK = 256

SEGMENT_BITS = 6  # each halving of the tail probability is cut into 64 straight segments
FRACTION_BITS = 14
NORMAL_SCALE_BITS = 21  # 6.4 standard deviations still fit the 24 bits that float32 holds exactly


@cache
def normal_table() -> np.ndarray:
    """Magnitudes in fixed point, as the tail probability rises from 2**-32 to 1/2."""
    segments = 2**SEGMENT_BITS
    tails = [2.0 ** (i // segments - 32) * (1 + i % segments / segments) for i in range(31 * segments + 1)]
    return np.array([round(-NormalDist().inv_cdf(p) * 2**NORMAL_SCALE_BITS) for p in tails], np.int32)
