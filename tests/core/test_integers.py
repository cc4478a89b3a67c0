"""What PyTorch holds in 64 bits is right on NumPy, and on WebGPU right or an error. It never wraps."""

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F

TOP, LOW = 2**31 - 1, -(2**31)

OVERFLOWS = {
    "add": ([TOP], lambda x: x + 1),
    "sub": ([LOW], lambda x: x - 1),
    "reflected sub": ([LOW], lambda x: 0 - x),
    "mul": ([50256], lambda x: x * 50257),
    "mul to zero": ([2**16], lambda x: x * x),
    "neg": ([LOW], lambda x: -x),
    "abs": ([LOW], lambda x: x.abs()),
    "square": ([46341], lambda x: x**2),
    "pow": ([2], lambda x: x**32),
    "pow of a number": ([31], lambda x: 2**x),
    "floor_divide": ([LOW], lambda x: x // -1),
    "trunc_divide": ([LOW], lambda x: x.div(-1, rounding_mode="trunc")),
    "a large number": ([1], lambda x: x + 2**40),
    "a large fill": ([1], lambda x: x.clone().fill_(2**40)),
    "sum": ([TOP] * 4 + [4], lambda x: x.sum()),
    "sum of int32": ([TOP, 1], lambda x: x.int().sum()),
    "sum of bytes": ([255], lambda x: x.byte().expand(2**23 + 2**16).sum()),
    "prod": ([2**16, 2**16], lambda x: x.prod()),
    "cumsum": ([TOP, 1, -5], lambda x: x.cumsum(0)),
    "long cumsum": ([2**22] * 600, lambda x: x.cumsum(0)),
    "cumprod of int32": ([2**16, 2**16], lambda x: x.int().cumprod(0)),
    "matmul": ([2**16, 0], lambda x: x @ x),
    "matmul that cancels": ([2**30, 2**30 + 4], lambda x: (x[:1].repeat(2) * x.new_tensor([-1, 1])) @ x),
    "scatter_add": ([TOP, 1], lambda x: x.scatter_add(0, x * 0, x)),
    "index_add": ([TOP, 1], lambda x: x.index_add(0, x * 0, x)),
    "addcmul": ([2**16], lambda x: x.addcmul(x.int(), x.int())),
    "diff": ([LOW, TOP], lambda x: x.diff()),
    "from float": ([3], lambda x: (x * 2.0**31).long()),
    "in place": ([TOP], lambda x: x.clone().add_(1)),
    "in a fused chain": ([2**20], lambda x: (x * x % 7).float().exp().long()),
    "argmax": ([0, 0, 1], lambda x: x.argmax() * 2**30),
    "argsort": ([0, 1, 2], lambda x: x.argsort() * 2**30),
    "a count": ([1, 1], lambda x: (x > 0).sum() * 2**30),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", OVERFLOWS)
def test_a_result_past_32_bits_is_right_or_raises(device, name, compiled):
    values, compute = OVERFLOWS[name]
    run, x = pw.compile(compute) if compiled else compute, pw.tensor(values)
    if device == "cpu":
        assert run(x).tolist() == compute(torch.tensor(values)).tolist()
        return
    with pytest.raises(pw.Error, match="does not fit the 32 bits"):
        run(x).tolist()
    assert (x * 0).tolist() == [0] * len(values)  # the device stays usable


@pytest.mark.parametrize(
    "make",
    [
        lambda lib: lib.tensor(np.array([2**40])),
        lambda lib: lib.full((1,), -(2**40)),
        lambda lib: lib.arange(TOP - 1, TOP + 2),
        lambda lib: lib.arange(0, 2**40, 2**38),
        lambda lib: lib.arange(100_000).sum(),
        lambda lib: lib.randint(2**33, 2**33 + 1, (2,)),
    ],
)
def test_making_numbers_past_32_bits(device, make):
    if device == "cpu":
        assert make(pw).tolist() == make(torch).tolist()
    else:
        with pytest.raises(pw.Error, match="does not fit the 32 bits"):
            make(pw).tolist()


@pytest.mark.parametrize("op", ["add", "sub", "mul"])
def test_exactly_the_results_that_do_not_fit_raise(family, op):
    random = np.random.default_rng(0)
    a = random.integers(LOW, TOP, 4000) >> random.integers(0, 31, 4000) | 1
    goal = random.choice([LOW, TOP], 4000) + random.integers(-2, 3, 4000)
    b = {"add": goal - a, "sub": a - goal, "mul": goal // a}[op].clip(LOW, TOP)
    exact = getattr(torch, op)(torch.tensor(a), torch.tensor(b)).numpy()
    fits = exact == exact.clip(LOW, TOP)
    assert getattr(pw, op)(pw.tensor(a[fits]), pw.tensor(b[fits])).tolist() == exact[fits].tolist()
    assert (~fits).sum() > 40
    for x, y in zip(a[~fits][:40], b[~fits][:40], strict=True):
        with pytest.raises(pw.Error, match=f"^{op}: an int64 result"):
            getattr(pw, op)(pw.tensor(x), pw.tensor(y)).item()


@pytest.mark.parametrize("number", [np.nan, np.inf, -1e30])
def test_a_float_that_no_int64_holds_raises(device, number):
    with pytest.raises(pw.Error, match=r"^cast: .* does not fit"):
        pw.tensor([1.0, number]).long().tolist()


def test_an_array_keeps_its_dtype_or_gets_one_that_cannot_wrap(device):
    for given in ["bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", ">i4"]:
        kept = {"uint16": "int64", "uint32": "int64", ">i4": "int32"}.get(given, given)
        made = pw.from_numpy(np.array([1, 0], given))
        assert (made.dtype.name, made.numpy().dtype.name, made.tolist()) == (kept, kept, [1, 0])
    with pytest.raises(ValueError, match="300 does not fit uint8"):
        pw.tensor([300], dtype=pw.uint8)
    with pytest.raises(ValueError, match="too large for float32"):
        pw.from_numpy(np.array([1e300]))


def test_bytes_are_positions_where_they_cannot_be_a_mask(device):
    table, ids = pw.arange(600.0).view(300, 2), pw.ByteTensor([255, 1])
    assert F.embedding(ids, table).tolist() == table.index_select(0, ids).tolist() == [[510, 511], [2, 3]]
    with pytest.raises(TypeError, match="mask must be bool"):
        table[0].masked_fill(ids, 0)


def test_int64_indices_and_counts_cost_no_dispatch(family):
    table = pw.randn(9, 4, requires_grad=True)

    def dispatches(dtype):
        @pw.compile
        def step(ids):
            scores = F.embedding(ids, table) @ table.T
            F.cross_entropy(scores, ids).backward()
            return (scores.argmax(1) == ids).sum(dtype=None if dtype is pw.int64 else dtype)

        ids, table.grad = pw.arange(8, dtype=dtype), None
        step(ids)
        before = pw.stats().dispatches
        step(ids)
        return pw.stats().dispatches - before

    assert dispatches(pw.int64) == dispatches(pw.int32)
