from collections import namedtuple

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.nn.utils.rnn import pad_sequence
from pytensor_wgpu.utils.data import DataLoader, Subset, TensorDataset, random_split
from tests.nn.oracle import assert_close, floats, ids

Pair = namedtuple("Pair", "left right")


def plain(thing):
    if isinstance(thing, dict):
        return {key: plain(each) for key, each in thing.items()}
    return (
        thing.tolist()
        if hasattr(thing, "tolist")
        else thing
        if isinstance(thing, str)
        else [*map(plain, thing)]
    )


@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_are_pytorchs(drop_last):
    def batches(library):
        data, rows = library.utils.data, library.tensor(floats(7, 2))
        tensors = data.TensorDataset(rows, library.tensor(ids(3, 7)))
        mixed = [
            {"x": rows[n], "y": Pair(n, n / 2), "name": f"#{n}", "z": np.arange(2) > n} for n in range(7)
        ]
        sets = [tensors, data.Subset(data.Subset(tensors, [6, 5, 1, 0, 2]), [4, 0, 1, 3]), mixed, rows]
        loaders = [data.DataLoader(each, 3, drop_last=drop_last) for each in sets]
        return [(len(loader), plain(loader)) for loader in loaders]

    assert batches(pw) == batches(torch)


def test_shuffles_anew_by_the_seed_with_one_gather_and_no_read_back(webgpu):
    loader = DataLoader(Subset(TensorDataset(pw.arange(50)), pw.arange(40)), 20, shuffle=True)
    before = pw.stats()
    passes = [[batch for (batch,) in loader] for _ in range(2)]
    assert pw.stats().readbacks == before.readbacks and pw.stats().dispatches - before.dispatches < 40
    first, second = (pw.cat(each).tolist() for each in passes)
    assert first != second and sorted(first) == sorted(second) == list(range(40))
    pw.manual_seed(0)
    assert pw.cat([batch for (batch,) in loader]).tolist() == first


@pytest.mark.parametrize("lengths", [[7, 0, 4], [0.3, 0.3, 0.4], [0.8, 0.2], [1.0]])
def test_splits_have_pytorchs_sizes_and_share_nothing(lengths):
    parts = random_split(range(11), lengths)
    assert list(map(len, parts)) == list(map(len, torch.utils.data.random_split(range(11), lengths)))
    assert sorted(each for part in parts for each in part) == list(range(11))


@pytest.mark.parametrize("options", [{}, {"batch_first": True, "padding_value": -1, "padding_side": "left"}])
@pytest.mark.parametrize("arrays", [[floats(2, 3), floats(4, 3), floats(0, 3)], [ids(9, 3), ids(5, 1)]])
def test_pads_as_pytorch_does(arrays, options):
    theirs = torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in arrays], **options)
    assert_close(pad_sequence(map(pw.tensor, arrays), **options), theirs)


def test_mistakes_are_named():
    for action, message in [
        (lambda: TensorDataset(pw.ones(2), pw.ones(3)), "as many rows"),
        (lambda: DataLoader(iter([1])), "no __len__"),
        (lambda: DataLoader([1], 0), "batch_size"),
        (lambda: list(DataLoader([pw.ones(2), pw.ones(3)], 2)), "collate_fn that pads"),
        (lambda: list(DataLoader([None])), "batch of NoneType"),
        (lambda: random_split(range(5), [3, 3]), "add up to the 5"),
        (lambda: pad_sequence([pw.ones(2, 1), pw.ones(2, 2)]), "only in their first size"),
    ]:
        with pytest.raises(pw.Error, match=message):
            action()


def test_shares_split_a_single_example():
    assert [len(part) for part in random_split(["only"], [0.5, 0.5])] == [1, 0]
