"""What sets apart the graph layers."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn, zoo
from tests.zoo.probes import (
    array,
    assert_close,
    differs,
    distances,
    first_map,
    heads_of,
    influence,
    maps,
    seen_by,
    shuffled,
    softmax,
)


@pytest.fixture
def x(own_scope):
    return pw.randn(2, 9, 6)


def test_graph_transformer_splits_neighbours_from_the_rest(x):
    layer, links = zoo.GraphTransformerBlock(6), pw.rand(9, 9) < 0.3
    links[4] = False
    for given, linked in ((None, distances(9) == 1), (links, array(links))):
        found, itself = maps(layer, x, given), distances(9) == 0
        assert ((found["near"] > 0) == (linked | itself)).all()
        assert ((found["far"] > 0) == (~linked | itself)).all()
    assert_close(layer(shuffled(x), shuffled(shuffled(links, 0))), shuffled(layer(x, links)))


def test_smoothing_blends_true_averages_within_its_radius(x):
    layer, values = zoo.AdaptiveFeatureSmoothing(2), array(x)
    bands = [distances(9) <= radius for radius in range(3)]
    means = np.stack([band / band.sum(1, keepdims=True) @ values for band in bands], 2)
    assert_close(layer(x), (softmax((values[:, :, None] * means).sum(-1))[..., None] * means).sum(2))
    assert_close(layer(x), first_map(layer, x)[:, 0] @ values)
    assert np.array_equal(influence(layer, x / 3), bands[2])
    assert pw.equal(zoo.AdaptiveFeatureSmoothing(0)(x), x)
    assert_close(zoo.AdaptiveFeatureSmoothing(20)(pw.full((1, 4, 3), 2.0)), 2)


def test_sampled_neighbours_stay_distinct_and_close_in_on_the_nearest(x):
    layer, gaps = zoo.SampledNeighborGraph(6, 9, neighbors=3), array(pw.cdist(x, x))
    lists = [array(layer(x)[1]) for _ in range(30)]
    found = np.stack([np.take_along_axis(gaps, each, -1) for each in lists])
    assert (np.diff(found, axis=0) <= 0).all()
    assert (np.diff(found, axis=-1) > 0).all()
    nearest = np.argsort(gaps)[..., :3]
    assert not np.array_equal(lists[0], nearest)
    assert np.array_equal(lists[-1], nearest)
    assert np.array_equal(array(layer.eval()(x + 1000)[1]), nearest)


def test_exact_neighbours_carry_nothing(x):
    layer = zoo.SampledNeighborGraph(6, 9, exact=True)
    assert not list(layer.buffers())
    assert np.array_equal(array(layer(x)[1]), np.argsort(array(pw.cdist(x, x)))[..., :3])


def test_sparsity_cuts_the_weakest_edges(x):
    dense, sparse = (zoo.SampledNeighborGraph(6, 9, 5, sparsity=each).eval() for each in (0, 0.5))
    sparse.load_state_dict(dense.state_dict())
    assert ((first_map(dense, x) > 0).sum(-1) == 5).all()
    scores = np.log(np.where(first_map(dense, x) > 0, first_map(dense, x), np.nan))
    middle = (np.nanmin(scores, -1, keepdims=True) + np.nanmax(scores, -1, keepdims=True)) / 2
    assert np.array_equal(first_map(sparse, x) > 0, scores >= middle)
    assert_close(first_map(sparse, x).sum(-1), 1)


def test_local_heads_see_only_neighbours_and_global_heads_everything(x):
    layer = zoo.GlobalLocalAttention(6, 9, neighbors=4).eval()
    edges, index = map(array, layer.graph(x))
    factors = np.full((2, 9, 9), np.nan)
    np.put_along_axis(factors, index, edges, -1)
    q, k, v = (heads_of(each, 2) for each in layer.local_qkv(x).chunk(3, -1))
    weights = softmax(np.nan_to_num(factors[:, None] * (q @ k.mT) / np.sqrt(3), nan=-np.inf))
    found = maps(layer, x)
    assert np.array_equal(found["local"] > 0, weights > 0)
    assert_close(found["local"], weights)
    assert_close(heads_of(seen_by(layer.out, layer, x)[0][0][..., 6:], 2), weights @ v)
    assert (found["global"] > 0).all()


def test_learned_graph_mixes_its_experts_and_drops_them_only_in_training(x):
    layer = zoo.LearnedGraphAttention(6, 9, embed_dim=4, dropout=0.5)
    assert differs(layer(x), layer(x))
    generator = layer.eval().generator
    z = array(generator.tables) * array(generator.embed(x))[:, :, None]
    gates = softmax(array(generator.router[0](x.mean(1))))
    assert_close(first_map(layer, x)[:, 0], softmax(np.einsum("be,bier,bjer->bij", gates, z, z) / 2))
    assert pw.equal(layer(x), layer(x))


def test_a_constant_generator_gives_every_input_one_graph(x):
    scores = pw.randn(9, 9)

    class Constant(nn.Module):
        def forward(self, x):
            return scores.expand(len(x), 9, 9), pw.eye(9)

    weights = first_map(zoo.LearnedGraphAttention(6, 9, generator=Constant()), x)
    assert_close(weights, np.broadcast_to(softmax(array(scores)), (2, 1, 9, 9)))


def test_top_k_graph_keeps_k_edges(x):
    dense, sparse, full = (zoo.LearnedGraphAttention(6, 9, top_k=each).eval() for each in (None, 3, 9))
    assert ((first_map(sparse, x) > 0).sum(-1) == 3).all()
    full.load_state_dict(dense.state_dict())
    assert_close(full(x), dense(x))
