"""Hypothesis strategies for strided operands, subscripts and small programs, for PyTorch and us alike."""

import numpy as np
from hypothesis import strategies as st
from numpy import s_


@st.composite
def strided(draw, shape):
    """An array, and a function from its tensor to a view of `shape` with any order, steps and offset."""
    order = draw(st.permutations(range(len(shape))))
    cuts = [(draw(st.integers(0, 1)), draw(st.integers(1, 2))) for _ in shape]
    stored = [start + shape[dim] * step for dim, (start, step) in zip(order, cuts, strict=True)]
    array = np.random.default_rng(draw(st.integers(0, 9))).uniform(-2, 2, stored).astype(np.float32)
    key = tuple(slice(start, None, step) for start, step in cuts)
    return array, lambda tensor: tensor[key].permute(np.argsort(order).tolist())


def arrays(tensors):
    return [None if each is None else each.detach().numpy() for each in tensors]


def outcome(lib, function, operands):
    """The function's results, then the gradients of a weighted sum of them."""
    leaves = [lib.tensor(array, requires_grad=True) for array, _ in operands]
    results = function(lib, *(view(leaf) for leaf, (_, view) in zip(leaves, operands, strict=True)))
    results = list(results) if isinstance(results, tuple | list) else [results]
    random = np.random.default_rng(0)
    weights = [lib.tensor(random.uniform(-1, 1, tuple(each.shape)).astype(np.float32)) for each in results]
    total = sum((each * weight).sum() for each, weight in zip(results, weights, strict=True))
    (total + sum(leaf.sum() for leaf in leaves)).backward()
    return arrays([*results, *(leaf.grad for leaf in leaves)])


@st.composite
def subscripts(draw, shape):
    count, items = draw(st.integers(1, 3)), []
    for size in shape:
        position, bound = st.integers(-size, size - 1), st.none() | st.integers(-size - 1, size + 1)
        vector = st.lists(position, min_size=count, max_size=count).map(np.array)
        mask = st.permutations(range(size)).map(lambda order: np.array(order) < count)
        kinds = [position, st.builds(slice, bound, bound, st.integers(1, 3)), vector, vector.map(np.vstack)]
        items.append(draw(st.one_of(kinds + [mask] * (count <= size))))
    start = draw(st.integers(0, len(items)))
    if draw(st.booleans()):
        items[start : start + draw(st.integers(1, 2))] = [...]
    if draw(st.booleans()):
        items.insert(draw(st.integers(0, len(items))), None)
    return tuple(items)


# Each takes matrices of 4 by 4 and gives one. They save only copies, so that later writes are allowed.
STEPS = {
    "transpose": lambda a, b: a.T,
    "alias": lambda a, b: a[:],
    "shuffle": lambda a, b: a.unflatten(0, (2, 2)).transpose(0, 1).clone().reshape(4, 4),
    "add": lambda a, b: a + b[1],
    "multiply": lambda a, b: a.clone() * b.tanh().clone(),
    "matmul": lambda a, b: a.clone() @ b.softmax(0).clone(),
    "centre": lambda a, b: a - b.mean(1, keepdim=True),
    "add_": lambda a, b: a.add_(b.clone()),
    "mul_": lambda a, b: a.mul_(0.5),
    "sin": lambda a, b: a.copy_(b.clone().sin()),
}
REGIONS = [s_[1], s_[:, 2], s_[1:3, ::2], s_[::3], s_[2, 3]]
WRITES = {
    "assign": lambda a, b, region: a.__setitem__(region, b.T[region].clone()),
    "increase": lambda a, b, region: a[region].add_(b[region] * 2),
    "clear": lambda a, b, region: a[region].zero_(),
    "scale": lambda a, b, region: a.T[region].mul_(-1.5),
    "diagonal": lambda a, b, region: a.diagonal().sub_(b[region].sum()),
}


def programs():
    """Functions from a list of matrices to a longer one, full of views and of writes through them."""

    def program_of(lines):
        def program(pool):
            for name, first, second, region in lines:
                a, b = pool[first % len(pool)], pool[second % len(pool)]
                if name in WRITES:
                    WRITES[name](a, b, region)
                else:
                    pool.append(STEPS[name](a, b))
            return pool

        return program

    line = st.tuples(
        st.sampled_from([*STEPS, *WRITES]), st.integers(0, 9), st.integers(0, 9), st.sampled_from(REGIONS)
    )
    return st.lists(line, min_size=3, max_size=10).map(program_of)
