"""What sets apart the relative and multi-scale layers."""

import math

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import zoo
from tests.zoo.probes import (
    array,
    assert_close,
    auxiliary_losses,
    differs,
    distances,
    fill,
    first_map,
    heads_of,
    influence,
    jolted,
    maps,
    score,
    seen_by,
    shuffled,
    softmax,
)


@pytest.fixture
def x(own_scope):
    return pw.randn(2, 7, 6)


@pytest.fixture
def context(x):
    return pw.randn(2, 10, 4)


def test_relative_attention_follows_its_formula(x):
    layer = jolted(zoo.RelativeSelfAttention(6, 7))
    part, gelu = layer.attention, pw.functional.gelu
    q, k, v = (heads_of(each, 2) for each in (gelu(part.query(x)), gelu(part.key(x)), part.value(x)))
    r, s = (heads_of(each(x @ x.mT), 2) for each in (part.key_relation, part.value_relation))
    u, w = array(part.for_keys), array(part.for_relations)
    scores = q @ (k + r).mT + (k * r).sum(-1)[:, :, None] + u @ k.mT + w @ r.mT
    assert_close(part(x, x).transpose(1, 2), softmax(scores / math.sqrt(3)) @ (v + s))
    assert differs(layer(shuffled(x)), shuffled(layer(x)))

    fill(0, part.key_relation, part.value_relation, part.for_keys, part.for_relations)
    assert_close(part(x, x).transpose(1, 2), softmax(q @ k.mT / math.sqrt(3)) @ v)
    assert_close(layer(shuffled(x)), shuffled(layer(x)))


def test_relative_cross_attention_ignores_context_order_but_links_queries(x, context):
    layer = zoo.RelativeCrossAttention(6, 7, 4)
    assert_close(layer(x, shuffled(context)), layer(x, context))
    assert influence(lambda x: layer(x, context), x).all()
    assert not auxiliary_losses(layer, x, context)
    assert (
        auxiliary_losses(zoo.RelativeCrossAttention(6, 7, 4, diversity_weight=1), x, context)["diversity"] > 0
    )


@pytest.mark.parametrize("newest", ["first", "last"])
def test_each_head_sees_a_shorter_window(x, newest):
    weights = first_map(zoo.RelativeSelfAttention(6, 7, heads=4, head_windows=True, newest=newest), x)
    ages = np.arange(7) if newest == "first" else np.arange(7)[::-1]
    assert ((weights > 0) == (ages < np.reshape([7, 4, 3, 3], (4, 1, 1)))).all()


def test_a_single_head_has_no_window(x):
    windowed, plain = (zoo.RelativeSelfAttention(6, 7, heads=1, head_windows=each) for each in (True, False))
    plain.load_state_dict(windowed.state_dict())
    assert_close(windowed(x), plain(x))


def test_context_outside_a_window_leaves_that_head_alone(x, context):
    layer = zoo.RelativeCrossAttention(6, 7, 4, heads=3, head_windows=True)
    reached = influence(lambda context: seen_by(layer.attention, layer, x, context)[1], context, out_axis=2)
    assert np.array_equal(reached, np.arange(10) < np.array([[10], [5], [4]]))


def test_relative_encoder_is_its_parts_in_turn(x):
    layer, y = zoo.RelativeEncoder(6, 7, layers=2), x
    kinds = [type(each).__name__ for each in layer.steps]
    assert kinds == ["RelativeSelfAttention", "ResidualFeedForward"] * 2
    for step in layer.steps:
        y = step(y)
    assert_close(layer(x), y)
    assert_close(array(y).mean(-1), 0)
    assert_close(array(y).var(-1), 1, 1e-3)


def test_grouped_relative_encoder_is_lighter_and_has_no_batch_norm(x):
    layer = zoo.RelativeEncoder(6, 7, heads=3, feed_forward="grouped")
    assert sum(p.numel() for name, p in layer.steps[1].named_parameters() if "weight" in name) == 4 * 6**2 / 3
    assert pw.equal(layer.train()(x), layer.eval()(x))


def test_rotary_products_depend_only_on_distance():
    layer, x = zoo.RotaryEmbedding(6), pw.randn(2, 3, 9, 6)
    assert_close(layer(x).norm(dim=-1), x.norm(dim=-1))
    assert pw.equal(layer(x)[:, :, 0], x[:, :, 0])
    q, k = layer(pw.randn(2, 1, 6).expand(2, 9, 6))
    products = q @ k.mT
    assert_close(products[1:, 1:], products[:-1, :-1])
    assert differs(products[0, 0], products[0, 1])


@pytest.mark.parametrize("tokens", [1, 6, 7])
def test_u_shaped_encoder_refines_and_merges(x, tokens):
    layer, x = zoo.UShapedEncoder(6, depth=1), x[:, :tokens]
    assert [each.shape[-1] / tokens for each in maps(layer, x).values()] == [1, 2, 4, 2]
    fill(0, layer.merge)
    assert pw.equal(layer(x), x / 2)


def test_conditioned_unet_halves_and_each_level_reads_the_context(context):
    layer, x = zoo.ConditionedUNetEncoder(6, 4, depth=2), pw.randn(2, 11, 6)
    (y, inner), (_, others) = (layer(x, each, return_inner=True) for each in (context, -context))
    assert y.shape == x.shape
    assert [each.shape[1] for each in inner] == [6, 3, 2]
    assert all(map(differs, inner, others))


def test_pyramid_bands_narrow_and_its_shuffles_learn(x):
    layer = zoo.PyramidAttentionBlock(6, 7, levels=5)
    for weights, radius in zip(maps(layer, x).values(), [3, 2, 2, 1, 1], strict=True):
        assert ((weights > 0) == (distances(7) <= radius)).all()
    score(layer(x)).backward()
    assert all(array(each.priority.grad).all() for each in layer.shuffles)


@pytest.mark.parametrize(
    ("kernel", "stride", "count"), [(3, 1, 5), (4, 2, 3), (2, 3, 3), (7, 1, 1), (1, 4, 2)]
)
def test_each_motif_covers_its_own_run(x, kernel, stride, count):
    layer = zoo.MotifTokens(6, kernel, stride)
    assert pw.equal(layer(x)[:, :7], x)
    place = np.arange(7) - stride * np.arange(count)[:, None]
    assert np.array_equal(influence(layer, x)[7:], (place >= 0) & (place < kernel))


def test_motifs_need_enough_tokens(x):
    with pytest.raises(pw.Error, match="kernel=8"):
        zoo.MotifTokens(6, kernel=8)(x)


def test_patch_attention_has_a_map_for_each_scale(x):
    found = maps(zoo.MultiScalePatchAttention(6, 7), x)
    assert [found[f"attentions.{at}.attention"].shape[2:] for at in range(4)] == [
        (7, 7),
        (4, 4),
        (3, 3),
        (2, 2),
    ]
    single = zoo.MultiScalePatchAttention(6, 7, scales=[1])
    assert_close(single(x), single.attentions[0](x))


def test_molformer_attends_over_tokens_and_motifs(x):
    layer = zoo.Molformer(6, 7, motif_kernel=3, motif_stride=2)
    assert first_map(layer, x).shape[2:] == (10, 10)
    assert layer(x).shape == x.shape
    score(layer(x)).backward()
    assert array(layer.motifs.convolution.weight.grad).all()


def test_motif_encoder_lengths():
    for tokens, wanted in ((3, 3), (10, 17), (11, 16)):
        assert zoo.MotifEncoder(6, tokens)(pw.randn(2, tokens, 6)).shape == (2, wanted, 6)
    with pytest.raises(pw.Error, match="seq_len must be at least 3"):
        zoo.MotifEncoder(6, 2)


def test_atom_motif_transformer_mixes_three_views_and_aligns_two(x):
    layer = zoo.AtomMotifTransformer(6, 7, align_weight=2)
    (views,), y = seen_by(layer.pool, layer, x)
    assert_close(y, (maps(layer, x)["pool"][:, 0, ..., None] * array(views)).sum(2))
    loss = auxiliary_losses(layer, x)["align"]
    assert_close(loss, 2 * (views[:, :, 1] - views[:, :, 0]).square().mean())
    loss.backward()
    assert all(each.grad is None for each in layer.atoms.parameters())
    layer.resize_motifs.register_forward_hook(lambda *_: views[:, :, 0].mT)
    assert auxiliary_losses(layer, x)["align"].item() == 0
