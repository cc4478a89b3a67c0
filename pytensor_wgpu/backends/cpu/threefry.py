"""The random numbers of `ir.randomness`, in NumPy. Its twin is `wgsl/random.wgsl`."""

import numpy as np

from ...ir import randomness as spec

_BLOCK = 2**14  # small enough for the twenty rounds to stay in the processor's cache
_WORD = 0xFFFFFFFF


def threefry(key: tuple[int, int], index: np.ndarray, draw: int) -> np.ndarray:
    schedule = (*key, key[0] ^ key[1] ^ spec.THREEFRY_PARITY)
    a = index + np.uint32(key[0])
    b = np.full_like(a, (draw + key[1]) & _WORD)
    for round_ in range(spec.THREEFRY_ROUNDS):
        rotation = spec.THREEFRY_ROTATIONS[round_ % 8]
        a += b
        b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        if round_ % 4 == 3:
            injection = round_ // 4 + 1
            a += np.uint32(schedule[injection % 3])
            b += np.uint32((schedule[(injection + 1) % 3] + injection) & _WORD)
    return a


def _normal(bits: np.ndarray) -> np.ndarray:
    tail = (bits >> 1) | 1
    octave = np.frexp(tail.astype(np.float64))[1] - 1
    mantissa = tail << (31 - octave).astype(np.uint32) << 1
    entry = (octave << spec.SEGMENT_BITS) + (mantissa >> (32 - spec.SEGMENT_BITS))
    fraction = (mantissa << spec.SEGMENT_BITS) >> (32 - spec.FRACTION_BITS)
    table = spec.normal_table()
    magnitude = table[entry] - (((table[entry] - table[entry + 1]) * fraction) >> spec.FRACTION_BITS)
    return np.where(bits & 1, -magnitude, magnitude) * 2.0**-spec.NORMAL_SCALE_BITS


def random(key0: np.ndarray, key1: np.ndarray, draw: np.ndarray, *, out: np.ndarray, kind: str) -> None:
    key = (int(key0) & _WORD, int(key1) & _WORD)
    flat = out.reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        block = flat[start : start + _BLOCK]
        bits = threefry(key, np.arange(start, start + block.size, dtype=np.uint32), int(draw) & _WORD)
        if kind == "normal":
            block[...] = _normal(bits)
        elif kind == "uniform":
            block[...] = (bits >> 8) * 2.0**-24
        else:
            block[...] = bits >> 1
