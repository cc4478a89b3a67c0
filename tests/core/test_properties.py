"""Seeded property tests: views, broadcasting and subscripts against PyTorch, and compiled against eager."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from numpy.testing import assert_allclose

import pytensor_wgpu as pw

from .programs import arrays, outcome, programs, strided, subscripts

# The GPU family, which a software adapter runs slowly, has only the long run.
RUNS = [("cpu", False), ("webgpu-software", False)]
RUNS += [
    pytest.param(each, True, marks=pytest.mark.long) for each in ("cpu", "webgpu-software", "webgpu-gpu")
]


def for_all(count):
    """Calls the test with a `draw`. WebGPU gets fewer examples, since each may compile shaders."""

    def decorate(check):
        @pytest.mark.parametrize(("device", "is_long"), RUNS, indirect=["device"])
        def test(device, is_long):
            quick, long = (count, 8 * count) if device == "cpu" else (count // 8, count // 4)

            @settings(
                max_examples=long if is_long else quick,
                derandomize=True,
                database=None,
                deadline=None,
                suppress_health_check=list(HealthCheck),
            )
            @given(st.data())
            def run(data):
                check(data.draw)

            run()

        return test

    return decorate


def assert_same(found, expected):
    assert [None if x is None else x.shape for x in found] == [
        None if x is None else x.shape for x in expected
    ]
    for ours, theirs in zip(found, expected, strict=True):
        if theirs is not None:
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def assert_like_torch(function, *operands):
    assert_same(outcome(pw, function, operands), outcome(torch, function, operands))


@for_all(100)
def test_broadcasting_over_any_strides(draw):
    sizes = draw(shapes.mutually_broadcastable_shapes(num_shapes=3, max_dims=6, min_side=0, max_side=3))
    name = draw(st.sampled_from(["add", "mul", "maximum"]))
    assert_like_torch(
        lambda lib, a, b, c: lib.where(c > 0, getattr(a, name)(b), c),
        *(draw(strided(shape)) for shape in sizes.input_shapes),
    )


@for_all(100)
def test_reductions_over_any_dims(draw):
    shape = draw(shapes.array_shapes(max_dims=6, max_side=4))
    dims = draw(shapes.valid_tuple_axes(len(shape), min_size=1))
    name, keepdim = draw(st.sampled_from(["sum", "mean", "amax", "logsumexp"])), draw(st.booleans())
    assert_like_torch(lambda lib, x: getattr(x, name)(dims, keepdim=keepdim), draw(strided(shape)))


@for_all(80)
def test_row_ops_along_any_dim(draw):
    shape = draw(shapes.array_shapes(max_dims=4, max_side=5))
    dim = draw(st.integers(-len(shape), len(shape) - 1))
    name = draw(st.sampled_from(["cumsum", "softmax", "log_softmax", "sort", "max", "flip"]))
    assert_like_torch(lambda lib, x: getattr(x, name)(dim), draw(strided(shape)))


@for_all(80)
def test_matmul_over_any_batches_and_strides(draw):
    batches = draw(shapes.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3)).input_shapes
    m, k, n = (draw(st.sampled_from([1, 2, 3, 4, 8, 17])) for _ in range(3))
    assert_like_torch(
        lambda lib, a, b: a @ b, draw(strided((*batches[0], m, k))), draw(strided((*batches[1], k, n)))
    )


def functional(lib):
    return torch.nn.functional if lib is torch else pw.functional


def pairs(draw, low, high):
    return draw(st.tuples(st.integers(low, high), st.integers(low, high)))


@for_all(48)
def test_convolution_and_its_transpose_over_any_geometry(draw):
    groups, (inputs, outputs), kernel = draw(st.integers(1, 2)), pairs(draw, 1, 3), pairs(draw, 1, 3)
    options = {"stride": pairs(draw, 1, 3), "padding": pairs(draw, 0, 2), "dilation": pairs(draw, 1, 2)}

    def there_and_back(lib, x, weight):
        y = functional(lib).conv2d(x, weight, groups=groups, **options)
        return y, functional(lib).conv_transpose2d(y.tanh(), weight, groups=groups, **options)

    image, weight = (2, groups * inputs, *pairs(draw, 5, 8)), (groups * outputs, inputs, *kernel)
    assert_like_torch(there_and_back, draw(strided(image)), draw(strided(weight)))


@for_all(48)
def test_pooling_over_any_geometry(draw):
    kernel, size, counts_padding = pairs(draw, 1, 4), pairs(draw, 1, 9), draw(st.booleans())
    padding = [draw(st.integers(0, n // 2)) for n in kernel]
    options = {"stride": pairs(draw, 1, 3), "padding": padding, "ceil_mode": draw(st.booleans())}

    def pooled(lib, x):
        F = functional(lib)
        mean = F.avg_pool2d(x, kernel, count_include_pad=counts_padding, **options)
        return mean, F.max_pool2d(x, kernel, **options), F.adaptive_avg_pool2d(x, size)

    assert_like_torch(pooled, draw(strided((2, *pairs(draw, 4, 9)))))


@for_all(100)
def test_view_succeeds_exactly_where_pytorchs_does(draw):
    shape = draw(shapes.array_shapes(max_dims=4, max_side=4))
    factors, new = draw(st.permutations([p for n in shape for p in ([2, 2] if n == 4 else [n])])), [1]
    for factor in factors:
        new = [*new, factor] if draw(st.booleans()) else [*new[:-1], new[-1] * factor]

    def viewed(lib, x):
        try:
            return x.view(new), x.reshape(new)
        except RuntimeError:
            return x.reshape(new)

    assert_like_torch(viewed, draw(strided(shape)))


@for_all(160)
def test_any_subscript_reads_and_writes(draw):
    shape = draw(shapes.array_shapes(max_dims=4, max_side=4))
    key = draw(subscripts(shape))
    selected = torch.zeros(shape)[key].shape
    value_shape = [n if draw(st.booleans()) else 1 for n in selected[draw(st.integers(0, len(selected))) :]]
    positions = torch.arange(np.prod(shape)).view(shape)[key]
    repeats = positions.unique().numel() < positions.numel()  # then PyTorch leaves the winner open

    def read_and_write(lib, x, value):
        changed = x.clone()
        if not repeats:
            changed[key] = value
        return x[key], changed

    assert_like_torch(read_and_write, draw(strided(shape)), draw(strided(value_shape)))


@for_all(160)
def test_programs_that_write_through_views_match_pytorch(draw):
    program, operands = draw(programs()), [draw(strided((4, 4))) for _ in range(2)]
    try:
        assert_like_torch(lambda lib, a, b: program([a.clone(), b.clone(), a.detach().clone()]), *operands)
    except RuntimeError as error:
        # No leaf is written here. PyTorch mistakes some views for one once their base has gained a gradient,
        # and then has no result to compare with. The message is PyTorch's alone.
        if "a leaf Variable that requires grad" not in str(error):
            raise
        reject()


@for_all(120)
def test_compiled_programs_give_the_eager_values_gradients_and_state(draw):
    program, clears = draw(programs()), draw(st.booleans())

    def three_calls(wrap):
        pw.manual_seed(0)
        weight, state, seen = pw.randn(4, 4, requires_grad=True), pw.randn(4, 4), []

        @wrap
        def step(x):
            if clears:
                weight.grad = None
            results = program([weight * pw.rand(4), x, state.detach()])
            sum((n + 1) * each.sum() for n, each in enumerate(results)).backward()
            weight.data -= 0.01 * weight.grad.tanh()
            return results

        for _ in range(3):
            x = pw.randn(4, 8)
            seen += [each.clone() for each in [*step(x[:, 2:6]), x, weight, weight.grad, state]]
        return arrays(seen)

    assert_same(three_calls(pw.compile), three_calls(lambda step: step))
