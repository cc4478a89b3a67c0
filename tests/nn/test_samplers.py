"""The samplers of `pw.utils.data`, and the data sets that join others."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.utils import data


def test_fixed_orders_are_pytorchs():
    def orders(library):
        made = [library.BatchSampler(library.SequentialSampler(range(7)), 3, drop) for drop in (False, True)]
        made += [
            library.DistributedSampler(range(size), 3, rank, shuffle=False, drop_last=drop)
            for size in (1, 6, 7)
            for rank in range(3)
            for drop in (False, True)
        ]
        return [(len(each), list(each)) for each in made]

    assert orders(data) == orders(torch.utils.data)


def test_joined_data_sets_are_pytorchs():
    def examples(library):
        first, second = library.Subset(range(10, 20), [3, 1]), library.Subset(range(9), range(3))

        class Stream(library.IterableDataset[int]):
            def __iter__(self):
                return iter((1, 2))

            def __len__(self):
                return 2

        joined, chained = first + second, Stream() + Stream()
        stacks = [library.StackDataset(first, "ab"), library.StackDataset(x=first, y="ab")]
        sizes = joined.cumulative_sizes, len(chained)
        return (
            list(joined),
            joined[-4],
            sizes,
            list(chained),
            [(x[1], x.__getitems__([1, 0])) for x in stacks],
        )

    assert examples(data) == examples(torch.utils.data)


def test_random_samplers_draw_what_they_promise():
    endless = data.RandomSampler(range(5), replacement=True, num_samples=int(1e10))
    loader = data.DataLoader(range(5), 3000, sampler=endless)
    counts = Counter(next(iter(loader)).tolist())
    assert len(loader) == 3333334 and sorted(counts) == [0, 1, 2, 3, 4] and min(counts.values()) > 520

    longer = list(data.RandomSampler(range(20), num_samples=45))
    assert sorted(longer[:20]) == sorted(longer[20:40]) == list(range(20)) and len(set(longer[40:])) == 5
    some = list(data.SubsetRandomSampler(pw.arange(10, 30)))
    assert some != sorted(some) == list(range(10, 30))


def test_weights_decide_how_often_and_how_early_an_index_comes():
    weights = pw.tensor([0.0, 1, 0, 3, 0])
    counts = Counter(data.WeightedRandomSampler(weights, 4000))
    assert counts.keys() == {1, 3} and abs(counts[3] - 3000) < 110
    once = data.WeightedRandomSampler(weights, 2, replacement=False)
    passes = Counter(tuple(once) for _ in range(200))
    assert passes.keys() == {(1, 3), (3, 1)} and abs(passes[3, 1] - 150) < 25


@pytest.mark.parametrize(
    "make",
    [
        lambda generator: data.RandomSampler(range(30), generator=generator),
        lambda generator: data.RandomSampler(range(30), True, generator=generator),
        lambda generator: data.SubsetRandomSampler(range(30), generator),
        lambda generator: data.WeightedRandomSampler(np.ones(30), 30, generator=generator),
    ],
)
def test_an_order_follows_its_generator_or_else_the_seed(make):
    sampler = make(None)
    first = list(sampler)
    assert list(sampler) != first == list(make(pw.Generator().manual_seed(0)))
    pw.manual_seed(0)
    assert list(islice(sampler, 30)) == first


def test_replicas_share_an_epochs_order():
    parts = [data.DistributedSampler(range(20), 2, rank) for rank in range(2)]
    first = list(parts[0])
    assert sorted([*first, *parts[1]]) == list(range(20)) and list(parts[0]) == first
    parts[0].set_epoch(1)
    assert list(parts[0]) != first and sorted(data.DistributedSampler(range(4))) == [0, 1, 2, 3]


def test_mistakes_are_named():
    for action, message in [
        (lambda: data.RandomSampler([1], num_samples=0), "num_samples"),
        (lambda: data.RandomSampler([1], 5), "True or False"),
        (lambda: list(data.RandomSampler([], num_samples=2)), "no examples"),
        (lambda: list(data.WeightedRandomSampler([1, -1], 1)), "not negative"),
        (lambda: list(data.WeightedRandomSampler([1, 0], 2, False)), "2 or more"),
        (lambda: data.WeightedRandomSampler([[1]], 1), "one weight for each"),
        (lambda: data.DistributedSampler([1], 2, 2), "below num_replicas"),
        (lambda: data.StackDataset([1], [1, 2]), "differ in length"),
        (lambda: data.ConcatDataset([[1], [2]])[-3], "out of range"),
        (lambda: list(data.ChainDataset([[1]])), "no IterableDataset"),
    ]:
        with pytest.raises(pw.Error, match=message):
            action()
