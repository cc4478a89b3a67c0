"""Turns a case into results and gradients, and compares them. It never reads a tensor back itself."""

import zlib

import numpy as np

MODES = ["eager", "strided", "compiled"]


def modes_of(case):
    return [mode for mode in MODES if case.compiles or mode != "compiled"]


def _seeded(name):
    return np.random.RandomState(zlib.crc32(name.encode()))


def _scrambled(array):
    """The array transposed, and spread out between values that would spoil any result that read them."""
    junk = {"f": np.nan, "i": -77777, "u": 177, "b": True}[array.dtype.kind]
    stored = np.full((*array.T.shape, 3), np.array(junk).astype(array.dtype))
    stored[..., 1] = array.T
    return stored


def _unscrambled(stored):
    return stored[..., 1].permute(tuple(reversed(range(stored.ndim - 1))))


def run(case, lib, mode="eager"):
    """Tensors by label. Every mode must give the same ones."""
    random = _seeded(case.name)
    arrays = [each.draw(random) for each in case.inputs]
    leaves = [
        lib.tensor(_scrambled(array) if mode == "strided" else array, requires_grad=each.requires_grad)
        for array, each in zip(arrays, case.inputs, strict=True)
    ]
    seen = _unscrambled if mode == "strided" else lambda tensor: tensor

    def forward_and_backward(*leaves):
        returned = case.function(*map(seen, leaves))
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        for n, result in enumerate(results):
            if result.requires_grad:
                upstream = _seeded(f"{case.name} {n}").uniform(-1, 2, tuple(result.shape)).astype(np.float32)
                gradient = seen(lib.tensor(_scrambled(upstream) if mode == "strided" else upstream))
                result.backward(gradient, retain_graph=True)
        return [result.detach() for result in results]

    lib.manual_seed(7)
    results = (lib.compile(forward_and_backward) if mode == "compiled" else forward_and_backward)(*leaves)
    return {f"result {n}": result for n, result in enumerate(results)} | {
        f"gradient {n}": seen(leaf.grad) for n, leaf in enumerate(leaves) if leaf.grad is not None
    }


def run_second_order(case, lib, mode="eager", widens=False, stops_at_first=False):
    """The case's gradients, and those of a weighted sum of them, by its inputs and its upstream gradients."""
    random = _seeded(case.name)
    leaves = [lib.tensor(each.draw(random)) for each in case.inputs]
    leaves = [
        (x.double() if widens and x.dtype == lib.float32 else x).requires_grad_(each.requires_grad)
        for x, each in zip(leaves, case.inputs, strict=True)
    ]

    def drawn(label, like):
        values = _seeded(f"{case.name} {label}").uniform(-1, 2, tuple(like.shape)).astype(np.float32)
        return lib.tensor(values).to(like.dtype)

    def gradients(outputs, inputs, weights, **options):
        used = [(y, weight) for y, weight in zip(outputs, weights, strict=True) if y.requires_grad]
        if not used:
            return [lib.zeros_like(x) for x in inputs]
        found = lib.autograd.grad(
            [y for y, _ in used], inputs, [w for _, w in used], allow_unused=True, **options
        )
        return [lib.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]

    def twice():
        returned = case.function(*leaves)
        results = [
            y for y in (returned if isinstance(returned, tuple | list) else [returned]) if y.requires_grad
        ]
        inputs = [x for x in leaves if x.requires_grad] if results else []
        upstream = [drawn(n, y).requires_grad_() for n, y in enumerate(results)]
        first = gradients(results, inputs, upstream, create_graph=True)
        weights = [drawn(f"weight {n}", g) for n, g in enumerate(first)]
        second = [] if stops_at_first else gradients(first, inputs + upstream, weights)
        return {f"gradient {n}": g.detach() for n, g in enumerate(first)} | {
            f"second gradient {n}": g for n, g in enumerate(second)
        }

    lib.manual_seed(7)
    return (lib.compile(twice) if mode == "compiled" else twice)()


def faults(case, found, expected):
    """A line for each way in which two dicts of arrays differ."""
    if found.keys() != expected.keys():
        return [f"got {list(found)}, expected {list(expected)}"]
    return [f"{label}: {fault}" for label in found if (fault := _fault(case, found[label], expected[label]))]


def _fault(case, found, expected):
    is_alike = found.dtype == expected.dtype or found.dtype.kind == expected.dtype.kind == "f"
    if not is_alike or found.shape != expected.shape:
        return f"got {found.dtype} {found.shape}, expected {expected.dtype} {expected.shape}"
    if expected.dtype.kind == "f":
        sizes = np.abs(expected[np.isfinite(expected)]).astype(np.float64)
        atol = case.rtol * sizes.sum() / max(sizes.size, 1) if case.atol is None else case.atol
        right = np.isclose(
            found.astype(np.float64), expected.astype(np.float64), case.rtol, atol, equal_nan=True
        )
    else:
        right = found == expected
    if np.all(right):
        return None
    wrong = [tuple(place.tolist()) for place in np.argwhere(~np.asarray(right))]
    shown = "; ".join(f"at {place} got {found[place]}, expected {expected[place]}" for place in wrong[:3])
    return f"{len(wrong)} of {found.size} differ: {shown}"
