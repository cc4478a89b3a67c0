"""The GPU family's attention against NumPy's, where it shares out work, skips it, or meets NaN."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.fixture
def on_both(monkeypatch, webgpu):
    """Gives the GPU family's result and gradients, NumPy's, and attention's kernels."""
    monkeypatch.setenv("PYTENSOR_WGPU_KERNELS", "gpu")

    def run(arrays, learn, dtype, options):
        pw.manual_seed(0)
        inputs = [pw.tensor(x).to(dtype).requires_grad_(n < learn) for n, x in enumerate(arrays)]
        out = F.scaled_dot_product_attention(*inputs, **options)
        gradients = (
            pw.autograd.grad(out, inputs[:learn], pw.tensor(normal(*out.shape)).to(dtype)) if learn else ()
        )
        results = [x.detach().float() for x in (out, *gradients)]
        return [x.numpy() for x in results]

    def compare(*arrays, learn=3, dtype=pw.float32, **options):
        pw.set_device("cpu")
        wanted = run(arrays, learn, dtype, options)
        pw.set_device("webgpu", limits="spec")
        with pw.profile() as profile:
            found = run(arrays, learn, dtype, options)
        return found, wanted, [each for each in profile.kernels() if each.name.startswith("attention")]

    return compare


def assert_close(found, wanted, tolerance=2e-5):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(np.nan_to_num(theirs)).max())


def extreme_bias(queries, keys):
    """The first head's first three rows are masked wholly or in part. Each other head has one row of NaN."""
    bias = normal(4, queries, keys)
    bias[0, 0] = bias[0, 1, :-1] = -np.inf
    bias[0, 2, 1:] = np.finfo(np.float32).min
    bias[1:, 1, -2] = np.nan, -np.nan, np.inf
    return bias


def test_masked_rows_give_zeros_and_nan_stays_in_its_row(on_both):
    arrays = normal(4, 9, 8), normal(4, 70, 8), normal(4, 70, 4), extreme_bias(9, 70)
    found, wanted, kernels = on_both(*arrays, learn=4)
    assert_close(found, wanted)
    out, by_query, *_, by_bias = found
    assert not any(x[0, 0].any() for x in (out, by_query, by_bias))
    assert np.isnan(out[1:, 1]).all() and np.isnan(out).sum() == out[1:, 1].size
    assert [each.name for each in kernels] == ["attention_forward", *["attention_backward"] * 2]


@pytest.mark.long
@pytest.mark.parametrize("queries", [3, 9])
def test_masks_and_nan_pass_through_the_merge(on_both, queries):
    arrays = normal(4, queries, 8), normal(4, 800, 8), normal(4, 800, 4), extreme_bias(queries, 800)
    found, wanted, kernels = on_both(*arrays, learn=0)
    assert_close(found, wanted)
    assert not found[0][0, 0].any() and kernels[-1].name == "attention_merge"


@pytest.mark.long
def test_a_few_long_rows_get_more_workgroups(on_both):
    arrays = normal(2, 70, 40), normal(1, 800, 40), normal(1, 800, 12)
    options = {"is_causal": True, "past": 650, "window": 600, "dropout_p": 0.3, "enable_gqa": True}
    found, wanted, kernels = on_both(*arrays, **options)
    assert_close(found, wanted)
    forward, merge, by_query, _ = kernels  # dropout's binding does not part dk from dv
    assert merge.name == "attention_merge"
    assert (forward.workgroups, by_query.workgroups) == (2 * 2 * 3, 2 * 3)


@pytest.mark.long
def test_a_bias_has_zero_gradient_in_skipped_blocks(on_both):
    arrays = normal(2, 200, 8), normal(2, 210, 8), normal(2, 210, 8), normal(2, 200, 210)
    assert_close(*on_both(*arrays, learn=4)[:2])  # which leaves other numbers in the gradient's memory
    found, wanted, _ = on_both(*arrays, learn=4, window=20, past=3)
    assert_close(found, wanted)
    assert not np.triu(found[-1], 23).any() and not np.tril(found[-1], -17).any()


@pytest.mark.long
def test_a_cache_is_not_used_past_the_last_query(on_both):
    q, k, v = normal(2, 10, 8), normal(2, 99, 8), normal(2, 99, 8)
    _, wanted, _ = on_both(q, k, v, learn=0, is_causal=True, past=30)
    k[:, 40:] = v[:, 40:] = np.nan
    assert_close(on_both(q, k, v, learn=0, is_causal=True, past=30)[0], wanted)


@pytest.mark.long
@pytest.mark.parametrize("dtype, width", [(pw.float16, 96), (pw.bfloat16, 21)])
def test_halves_with_dropout(on_both, dtype, width):
    arrays = normal(2, 40, width), normal(2, 75, width), normal(2, 75, width)
    found, wanted, _ = on_both(*arrays, dtype=dtype, dropout_p=0.2)
    assert_close(found, wanted, 2 * pw.finfo(dtype).eps)
