import inspect
import random
from collections import OrderedDict, UserDict, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.nn.utils.rnn import pad_sequence
from pytensor_wgpu.utils.data import DataLoader, Dataset, Subset, TensorDataset, get_worker_info, random_split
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
        (lambda: DataLoader([1], shuffle=True, sampler=[0]), "either a sampler or shuffle"),
        (lambda: DataLoader([1], 2, batch_sampler=[[0]]), "takes the place of"),
        (lambda: DataLoader([1], None, drop_last=True), "needs a batch_size"),
        (lambda: DataLoader([1], persistent_workers=True), "needs num_workers"),
        (lambda: DataLoader([1], num_workers=-1), "num_workers"),
        (lambda: DataLoader(stream_of(pw.utils.data), shuffle=True), "takes no shuffle"),
        (lambda: setattr(DataLoader([1]), "batch_size", 2), "cannot change"),
        (lambda: list(DataLoader([np.array(["a"])])), "arrays of <U1"),
        (lambda: list(DataLoader([None])), "batch of NoneType"),
        (lambda: random_split(range(5), [3, 3]), "add up to the 5"),
        (lambda: pad_sequence([pw.ones(2, 1), pw.ones(2, 2)]), "only in their first size"),
    ]:
        with pytest.raises(pw.Error, match=message):
            action()


def test_shares_split_a_single_example():
    assert [len(part) for part in random_split(["only"], [0.5, 0.5])] == [1, 0]


class Rows(Dataset):
    def __init__(self, example, size=8):
        self.example, self.size = example, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.example(index)


def described(thing):
    """With the classes of containers, and the dtypes of tensors."""
    if hasattr(thing, "dtype"):
        return hasattr(thing, "grad"), str(thing.dtype).rpartition(".")[2], thing.tolist()
    if hasattr(thing, "items"):
        return type(thing), {key: described(each) for key, each in thing.items()}
    return (type(thing), [*map(described, thing)]) if isinstance(thing, tuple | list) else thing


def test_collating_and_converting_give_pytorchs_containers_and_dtypes():
    def example(n):
        scalars = n, n > 0, np.int32(n), np.float32(n), np.bool_(n), np.full(2, n, np.uint8), np.complex64(1j)
        return OrderedDict(a=scalars, b=Pair(f"#{n}", [b"x", range(n, n + 2)]), c=UserDict(d="text"))

    for name in ("default_collate", "default_convert"):
        ours, theirs = (getattr(each.utils.data, name)([example(0), example(1)]) for each in (pw, torch))
        assert described(ours) == described(theirs)
    assert pw.utils.data.default_collate([0.5, 1.5]).dtype is pw.float32


def test_arguments_and_their_uses_are_pytorchs():
    def batches(data):
        class Several(data.Dataset[int]):
            def __getitems__(self, indices):
                return [sum(indices)] * len(indices)

        rows = np.arange(12, dtype=np.int32).reshape(6, 2)
        loaders = [
            data.DataLoader(rows, 2, None, [4, 1, 1]),
            data.DataLoader(rows, batch_sampler=[[0], [5, 2, 3]], collate_fn=len),
            data.DataLoader(rows, None),
            data.DataLoader(rows, None, sampler=data.BatchSampler(range(5), 2, True)),
            data.DataLoader({"a": 1, "b": 2}, 2, sampler="bab"),
            data.DataLoader(data.Subset(Several(), [5, 6, 7]), 2),
            data.DataLoader(stream_of(data), 4, drop_last=True),
            data.DataLoader(stream_of(data), None),
        ]
        return [(len(each), each.batch_size, described(list(each))) for each in loaders]

    assert batches(pw.utils.data) == batches(torch.utils.data)
    ours, theirs = (inspect.signature(each.utils.data.DataLoader).parameters.values() for each in (pw, torch))
    assert [(x.name, x.default, x.kind) for x in ours] == [(x.name, x.default, x.kind) for x in theirs]


def stream_of(data):
    class Stream(data.IterableDataset):
        start, step = 0, 1

        def __iter__(self):
            yield from range(self.start, 7, self.step)

        def __len__(self):
            return 7

    return Stream()


def test_each_worker_reads_its_own_copy_of_a_stream():
    def shard(number):
        info = get_worker_info()
        info.dataset.start, info.dataset.step = number, info.num_workers

    stream = stream_of(pw.utils.data)
    assert plain(DataLoader(stream, 2, num_workers=3, worker_init_fn=shard)) == [[0, 3], [1, 4], [2, 5], [6]]
    assert plain(DataLoader(stream, 5, num_workers=2)) == [[0, 1, 2, 3, 4]] * 2 + [[5, 6]] * 2
    assert stream.step == 1 and get_worker_info() is None


def test_workers_have_random_streams_that_follow_the_seed_and_leave_the_programs_alone():
    def draws(n):
        return get_worker_info().id, random.random(), np.random.rand(), pw.rand(()).item()  # noqa: NPY002

    loader, before = DataLoader(Rows(draws, 4), None, num_workers=2), random.getstate()
    first, second = plain_rows = list(loader), list(loader)
    assert [row[0] for row in first] == [0, 1, 0, 1] and random.getstate() == before
    assert len({number for rows in plain_rows for row in rows for number in row[1:]}) == 24
    pw.manual_seed(0)
    assert (list(loader), list(loader)) == (first, second)

    started = []
    for persistent in (False, True):
        loader = DataLoader([1], num_workers=2, worker_init_fn=started.append, persistent_workers=persistent)
        assert plain(loader) == plain(loader) == [[1]]
    assert started == [0, 1] * 3


def test_a_wrapper_that_passes_on_attributes_still_changes_the_examples(webgpu):
    class Doubled:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __getitem__(self, index):
            return pw.tensor(self.inner[index]) * 2

    doubled = Doubled(Subset([1j, 2j], [1, 0]))
    (batch,) = DataLoader(doubled, 2, sampler=[0, 1], num_workers=1, worker_init_fn=str)
    assert batch.is_cuda and batch.tolist() == [4j, 2j]


def test_the_order_does_not_depend_on_the_number_of_workers():
    def passes(workers):
        loader = DataLoader(range(20), 6, True, num_workers=workers, generator=pw.Generator().manual_seed(3))
        return plain(loader), plain(loader)

    assert passes(0) == passes(2)


def test_examples_are_built_on_numpy_and_each_batch_is_uploaded(webgpu):
    def example(n):
        return pw.tensor([n, 1.0]) * 2 + pw.rand(()).item() * 0, pw.tensor(n).item(), 2**40

    before = pw.stats()
    ((inputs, labels, ids),) = DataLoader(Rows(example), 8)
    assert (pw.stats().readbacks, pw.stats().dispatches) == (before.readbacks, before.dispatches)
    assert inputs.is_cuda and labels.is_cuda and inputs[:, 0].tolist() == (2 * labels).tolist()
    assert ids.tolist() == [2**40] * 8  # which WebGPU cannot hold

    def collate(rows):
        return SimpleNamespace(parts=(UserDict(x=pw.tensor(rows)), pw.ones(1).to("cuda")))

    (batch,) = DataLoader(range(3), 3, collate_fn=collate)
    assert batch.parts[0]["x"].is_cuda and batch.parts[1].is_cuda and pw.zeros(1).is_cuda


def test_a_data_set_may_mix_its_gpu_tensors_with_new_ones(webgpu):
    held = pw.arange(32.0).view(16, 2)

    def example(n):
        padded = pw.zeros(3)
        padded[:2] = held[n]
        return held[n] + pw.ones(2), padded, held[n, 1].item()

    before, batches = pw.stats().readbacks, iter(DataLoader(Rows(example, 16), 8))
    summed, padded, numbers = next(batches)
    assert pw.stats().readbacks - before == 2
    assert (summed - 1).tolist() == padded[:, :2].tolist() == held[:8].tolist()
    held += 100
    assert [*numbers.tolist(), *(next(batches)[2] - 100).tolist()] == list(range(1, 32, 2))
    with pytest.raises(pw.Error, match="move one"):
        held + pw.ones(2, device="cpu")
