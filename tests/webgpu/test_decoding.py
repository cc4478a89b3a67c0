"""The kernels for a few queries and for a K/V cache, against NumPy in float64."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.functional.cached_attention import QKNorm, cached_attention, rotary_turns


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def on_device(array):
    return pw.tensor(array, dtype=pw.float32)


def attended(q, k, v, bias=0.0):
    """For `(head, position, feature)`. A query that sees no key gives zeros."""
    k, v = (x.repeat(len(q) // len(x), 0) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5 + bias)
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def kernels_of(function):
    with pw.profile() as profile:
        result = function()
    return result, [each.name for each in profile.kernels()]


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("queries", "keys", "width", "values", "past", "window"),
    [
        (3, 2100, 4, 8, 2047, 700),
        long(1, 70_000, 4, 4, 69_000, None),
        long(7, 40, 6, 255, 20, None),
        long(2, 3000, 4, 8, 5000, 9),  # no key is in the window
    ],
)
def test_a_few_queries_see_the_keys_up_to_their_place(family, queries, keys, width, values, past, window):
    q, k, v = normal(4, queries, width), normal(2, keys, width) + 0.5, normal(2, keys, values)
    bias, gaps = normal(queries, keys), past + np.arange(queries)[:, None] - np.arange(keys)
    wanted = attended(q, k, v, np.where((gaps >= 0) & (gaps < (window or np.inf)), bias, -np.inf))
    k[:, past + queries :] = v[:, past + queries :] = np.nan  # which is never read
    *inputs, place = *map(on_device, (q, k, v, bias)), pw.tensor(past, dtype=pw.int32)
    out, kernels = kernels_of(
        lambda: F.scaled_dot_product_attention(
            *inputs, is_causal=True, enable_gqa=True, past=place, window=window
        )
    )
    np.testing.assert_allclose(out.numpy(), wanted, atol=2e-5)
    assert "attention_query" in kernels and len(kernels) <= 3


@pytest.mark.long
def test_a_few_queries_over_several_blocks_have_gradients(family):
    def gradients(device):
        arrays = normal(2, 2, 8), normal(2, 2500, 8), normal(2, 2500, 4)
        inputs = [pw.tensor(x, dtype=pw.float32, device=device, requires_grad=True) for x in arrays]
        return pw.autograd.grad(F.scaled_dot_product_attention(*inputs).sin().sum(), inputs)

    for found, wanted in zip(gradients("webgpu"), gradients("cpu"), strict=True):
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-5)


def check_cached(count, length, position, width, is_modern):
    qkv, stored, gains = normal(count, 8, width), normal(2, 2, length, width), normal(2, width)
    cache, place = on_device(stored), pw.tensor(position, dtype=pw.int32)
    q, k, v = np.split(qkv.swapaxes(0, 1), [4, 6])
    norm = turns = None
    if is_modern:
        angles = np.outer(position + np.arange(count), 1e8 ** -(np.arange(0, width, 2) / width) / 1000)
        q, k = (
            x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1) * g for x, g in zip((q, k), gains, strict=True)
        )
        q, k = ((x[..., : width // 2] + 1j * x[..., width // 2 :]) * np.exp(1j * angles) for x in (q, k))
        q, k = (np.concatenate([x.real, x.imag], -1) for x in (q, k))
        norm = QKNorm(*map(on_device, gains), 0.1)
        turns = rotary_turns(on_device(qkv), place, 1e8, [1000])
    stored[:, :, position : position + count] = np.stack([k, v], 1)
    is_later = np.arange(length) > position + np.arange(count)[:, None]
    wanted = attended(q, stored[:, 0], stored[:, 1], np.where(is_later, -np.inf, 0))
    out, kernels = kernels_of(lambda: cached_attention(on_device(qkv), cache, place, norm, turns))
    np.testing.assert_allclose(out.numpy(), wanted.swapaxes(0, 1), atol=5e-5)
    np.testing.assert_allclose(cache.numpy(), stored, atol=2e-5)
    return kernels


@pytest.mark.parametrize(
    ("length", "position", "width", "is_modern"),
    [
        (9, 0, 8, True),
        long(2048, 2047, 256, True),
        long(5000, 4096, 8, True),
        long(70, 33, 12, True),
        long(2048, 2040, 255, False),
        long(30, 29, 260, False),  # too wide for the kernel
    ],
)
def test_a_token_is_stored_and_attends_in_one_kernel(device, length, position, width, is_modern):
    kernels = check_cached(1, length, position, width, is_modern)
    if device == "webgpu" and width <= 256:
        assert kernels[0] == "attention_query" and kernels[1:] in ([], ["attention_merge"])


@pytest.mark.long
@pytest.mark.parametrize("count", [3, 16])
def test_several_tokens_go_on_from_a_cache(device, count):
    assert not any("sort" in each for each in check_cached(count, 40, 21, 8, True)) or device == "cpu"


@pytest.mark.long
@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("length", [1000, 1500, 2500], ids=["head", "keys", "nothing"])
def test_a_cache_may_be_larger_than_a_binding(family, count, length):
    """The ids say what fits one."""
    pw.set_device("webgpu", limits={"max-storage-buffer-binding-size": 2**16})
    kernels = check_cached(count, length, length - 20, 8, True)
    assert ([x for x in kernels if x != "attention_merge"] == ["attention_query"] * 2) == (
        (count, length) == (1, 1000)
    )


@pytest.mark.parametrize(
    ("rows", "half", "weights"), [(1, 12, "float32"), long(3, 517, "int8"), long(2, 260, "bfloat16")]
)
def test_an_adapter_and_a_gate_join_the_product_before_them(family, rows, half, weights):
    model = pw.models.add_lora(pw.models.quantize(pw.nn.Sequential(pw.nn.Linear(128, 2 * half)), weights), 5)
    pw.nn.init.normal_(model[0].lora_B)
    x = on_device(normal(rows, 128))

    @pw.no_grad()
    def gated():
        gate, value = model(x).chunk(2, -1)
        return F.silu(gate) * value

    gate, value = np.split(model(x).numpy(), 2, -1)
    out, kernels = kernels_of(gated)
    np.testing.assert_allclose(out.numpy(), gate / (1 + np.exp(-gate)) * value, rtol=1e-4, atol=1e-5)
    assert rows > 1 or len(kernels) == 2  # the adapter's narrow product, and all the rest
    assert any("paired_sum" in each for each in kernels)


@pytest.mark.parametrize(("width", "is_centred"), [(20, True), long(1100, False)])
def test_a_norm_joins_the_products_that_read_it(family, width, is_centred):
    x, gain, shift, weights = normal(1, width) + 30, normal(width) + 1, normal(width), normal(2, 9, width)
    deviation = x - x.mean() * is_centred
    wanted = (deviation / np.sqrt((deviation**2).mean() + 0.1) * gain + shift * is_centred) @ weights[0].T
    x, gain, shift, first, second = map(on_device, (x, gain, shift, *weights))

    def products():
        normed = F.layer_norm(x, width, gain, shift, 0.1) if is_centred else F.rms_norm(x, width, gain, 0.1)
        return F.linear(normed, first), F.linear(normed, second)

    (out, _), kernels = kernels_of(products)
    np.testing.assert_allclose(out.numpy(), wanted, atol=1e-4)
    assert kernels == ["matvec (normed, affine)"] * 2
