"""The zoo's layers that PyTorch has too, or can put together in a few lines: results and input gradients."""

import numpy as np
import pytest
import torch
from torch.nn import functional as TF

import pytensor_wgpu as pw
from pytensor_wgpu import zoo
from tests.zoo.probes import array, assert_close, first_map, jolted


def theirs(x):
    return torch.tensor(array(x))


def assert_same(ours, reference, *shapes):
    inputs = [pw.randn(*shape, requires_grad=True) for shape in shapes]
    twins = [theirs(x).requires_grad_() for x in inputs]
    found, wanted = ours(*inputs), reference(*twins)
    weights = pw.randn_like(found)
    (found * weights).sum().backward()
    (wanted * theirs(weights)).sum().backward()
    assert_close(found, wanted.detach(), 1e-4)
    for x, twin in zip(inputs, twins, strict=True):
        assert_close(x.grad, twin.grad, 1e-4)


def attention_state(attention):
    maps = (attention.query, attention.key, attention.value)
    state = {"in_proj_bias": pw.cat([each.bias for each in maps])}
    if attention.context_dim in (None, attention.dim):
        state["in_proj_weight"] = pw.cat([each.weight for each in maps])
    else:
        state |= {f"{name}_proj_weight": each.weight for name, each in zip("qkv", maps, strict=True)}
    return {key: theirs(x) for key, x in (state | attention.out.state_dict(prefix="out_proj.")).items()}


def encoder_layer(block, activation):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 32, 0.0, activation, batch_first=True)
    layer.self_attn.load_state_dict(attention_state(block.attention))
    pairs = {"linear1": block.feed_forward.up, "linear2": block.feed_forward.down}
    for name, part in (pairs | {"norm1": block.norm1, "norm2": block.norm2}).items():
        layer.get_submodule(name).load_state_dict({key: theirs(x) for key, x in part.state_dict().items()})
    return layer


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("activation", ["gelu", "leaky_relu"])
def test_transformer_encoder(activation, causal):
    ours = jolted(zoo.TransformerEncoder(8, layers=2, causal=causal, activation=activation, affine=True))
    first, second = (encoder_layer(block, getattr(TF, activation)) for block in ours.blocks)
    mask = torch.nn.Transformer.generate_square_subsequent_mask(5) if causal else None
    assert_same(ours, lambda x: second(first(x, mask), mask), (2, 5, 8))
    for block, layer in zip(ours.blocks, (first, second), strict=True):
        assert_close(block.attention.key.weight.grad, layer.self_attn.in_proj_weight.grad[8:16], 1e-4)
        assert_close(block.feed_forward.up.weight.grad, layer.linear1.weight.grad, 1e-4)


def test_cross_attention_and_its_map():
    ours = jolted(zoo.CrossAttentionStack(8, 6))
    attention = ours.blocks[0].attention
    reference = torch.nn.MultiheadAttention(8, 2, kdim=6, vdim=6, batch_first=True)
    reference.load_state_dict(attention_state(attention))
    assert_same(attention, lambda x, c: reference(x, c, c)[0], (2, 5, 8), (2, 4, 6))
    x, c = pw.randn(2, 5, 8), pw.randn(2, 4, 6)
    _, weights = reference(theirs(x), theirs(c), theirs(c), average_attn_weights=False)
    assert_close(first_map(ours, x, c), weights.detach())


def linear(layer, x):
    return TF.linear(x, theirs(layer.weight), theirs(layer.bias))


def test_grouped_query_attention():
    attention = zoo.TransformerEncoder(8, heads=6, head_dim=3, kv_heads=2).blocks[0].attention

    def reference(x):
        maps = (attention.query, attention.key, attention.value)
        q, k, v = (linear(each, x).unflatten(-1, (-1, 3)).transpose(1, 2) for each in maps)
        mixed = TF.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        return linear(attention.out, mixed.transpose(1, 2).flatten(2))

    assert_same(attention, reference, (2, 5, 8))


def test_grouped_linear_is_a_grouped_convolution():
    ours = zoo.GroupedLinear(6, 9, groups=3, variables=2, activation="tanh")
    weight, bias = theirs(ours.maps.weight).reshape(18, 2, 1), theirs(ours.maps.bias).flatten()

    def reference(x):
        return TF.conv1d(x.mT.flatten(1, 2), weight, bias, groups=6).unflatten(1, (2, 9)).mT.tanh()

    assert_same(ours, reference, (2, 2, 5, 6))


def test_attention_norm_starts_as_instance_norm():
    def reference(x):
        return TF.instance_norm(x.reshape(2, 6, 4)).reshape(x.shape)

    assert_same(zoo.AttentionNorm(period=4, variables=3), reference, (2, 3, 8))


def test_rotary_embedding_is_a_complex_product_even_far_along():
    angles = torch.outer(torch.arange(5000.0).double(), 100.0 ** -(torch.arange(0, 6, 2).double() / 6))

    def reference(x):
        turned = torch.view_as_complex(x.unflatten(-1, (3, 2))) * (1j * angles).exp()
        return torch.view_as_real(turned).flatten(-2)

    assert_same(zoo.RotaryEmbedding(6, base=100.0), reference, (1, 2, 5000, 6))


def complex_linear(layer, z):
    weight, bias = (torch.view_as_complex(theirs(each)) for each in (layer.weight, layer.bias))
    return z @ weight.mT + bias.unsqueeze(-2)


def complex_norm(z):
    centred = z - z.mean(-1, keepdim=True)
    return centred / (centred.abs().square().mean(-1, keepdim=True) + 1e-5).sqrt()


def complex_block_end(block, z, mixed, activation):
    h = complex_norm(z + complex_linear(block.out, mixed))
    hidden = complex_linear(block.feed_forward.up, h)
    hidden = torch.complex(activation(hidden.real), activation(hidden.imag))
    return torch.view_as_real(complex_norm(h + complex_linear(block.feed_forward.down, hidden)))


def test_complex_encoder_in_complex_arithmetic():
    ours = zoo.ComplexTransformerEncoder(4, heads=1)
    block = ours.blocks[0]

    def reference(x):
        z = torch.view_as_complex(x)
        q, k, v = (complex_linear(each, z) for each in (block.query, block.key, block.value))
        grown = (q @ k.mT / 2).exp()
        return complex_block_end(block, z, grown / grown.sum(-1, keepdim=True) @ v, TF.gelu)

    assert_same(ours, reference, (2, 5, 4, 2))


def test_complex_channel_attention_starts_unmasked():
    ours = zoo.ComplexChannelAttention(4, variables=3, heads=1)

    def reference(x):
        z = torch.view_as_complex(x)
        q, k, v = (complex_linear(each, complex_norm(z)) for each in (ours.query, ours.key, ours.value))
        weights = (torch.einsum("bupd,bvpd->bpuv", q, k.conj()).real / np.sqrt(4)).softmax(-1)
        return complex_block_end(ours, z, torch.einsum("bpuv,bvpd->bupd", weights + 0j, v), TF.leaky_relu)

    assert_same(ours, reference, (2, 3, 5, 4, 2))
