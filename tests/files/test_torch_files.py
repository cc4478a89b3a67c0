"""Files go both ways between this library and the real PyTorch."""

import argparse
import collections
import dataclasses
import io
import os
import pathlib
import pickle

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.compat.pytorch import serialization

FORMATS = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905


def saved(thing, is_zip=True, save=torch.save, **options):
    save(thing, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip, **options)
    return io.BytesIO(file.getvalue())


def assert_same(ours, theirs):
    assert (ours.dtype.name, ours.shape) == (str(theirs.dtype).removeprefix("torch."), theirs.shape)
    assert (ours.tolist(), ours.requires_grad) == (theirs.tolist(), theirs.requires_grad)


def network(lib):
    return lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.BatchNorm1d(4), lib.nn.Linear(4, 1, bias=False))


def step(lib, model, optimizer):
    optimizer.zero_grad()
    (model(lib.arange(12.0).view(4, 3).sin()) - 1).square().mean().backward()
    optimizer.step()


@FORMATS
@pytest.mark.parametrize("first, second", [(torch, pw), (pw, torch)], ids=["to us", "to PyTorch"])
def test_training_goes_on_in_the_other_library(first, second, is_zip):
    models = [network(lib) for lib in (first, second)]
    optimizers = [
        lib.optim.Adam(m.parameters(), eps=1e-3) for lib, m in zip((first, second), models, strict=True)
    ]
    step(first, models[0], optimizers[0])
    checkpoint = {"model": models[0].state_dict(), "optimizer": optimizers[0].state_dict(), "epoch": 3}
    file = saved(checkpoint, is_zip, torch.save if first is torch else serialization.save)
    loaded = second.load(file, weights_only=True)
    models[1].load_state_dict(loaded["model"])
    optimizers[1].load_state_dict(loaded["optimizer"])
    step(first, models[0], optimizers[0])
    step(second, models[1], optimizers[1])
    for a, b in zip(*(each.state_dict().values() for each in models), strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-5)


def views(lib):
    base = lib.arange(24.0).view(2, 3, 4)
    return {
        "base": base,
        "strided": base[1, :, ::2].t(),
        "expanded": base[0, 0].expand(2, 4),
        "scalar": base[1, 2, 3],
        "empty": base[:, :0],
        "parameter": lib.nn.Parameter(base[0]),
        "complex": lib.complex(base[0], base[1])[1:].t(),
        "leaf": lib.ones(2, requires_grad=True),
    }


@FORMATS
def test_dtypes_and_views_are_read(device, is_zip):
    theirs = views(torch) | {name: torch.tensor([0, 1.5, 100]).to(getattr(torch, name)) for name in DTYPES}
    ours = pw.load(saved(theirs, is_zip))
    if device != "cpu":
        theirs["float64"] = theirs["float64"].float()
    for name, tensor in theirs.items():
        assert_same(ours[name], tensor)
    assert type(ours["parameter"]) is pw.nn.Parameter and ours["base"].device == device
    ours["base"].zero_()
    assert ours["strided"].tolist() == [[0] * 3] * 2


@FORMATS
def test_dtypes_and_views_are_written(device, is_zip, tmp_path):
    names = [name for name in DTYPES if name != "float64" or device == "cpu"]
    ours = views(pw) | {name: pw.tensor(np.array([0, 1, 100]), dtype=getattr(pw, name)) for name in names}
    facts = [pw.Size([2, 3]), pw.bfloat16, pw.device("cpu"), ours["base"]]
    serialization.save([ours, facts], tmp_path / "f.pt", _use_new_zipfile_serialization=is_zip)
    theirs, (size, dtype, place, again) = torch.load(tmp_path / "f.pt", weights_only=True, mmap=is_zip)
    for name, tensor in ours.items():
        assert_same(tensor, theirs[name])
    assert (type(size), size, dtype, place) == (torch.Size, (2, 3), torch.bfloat16, torch.device("cpu"))
    assert again is theirs["base"] and type(theirs["parameter"]) is torch.nn.Parameter
    assert again.data_ptr() == theirs["expanded"].data_ptr() and again.data_ptr() % 64 == 0
    assert_same(pw.load(tmp_path / "f.pt")[0]["strided"], theirs["strided"])


@pytest.mark.parametrize("protocol", [2, 4, 5])
@FORMATS
def test_plain_data_is_read(protocol, is_zip):
    arrays = [np.arange(6).reshape(2, 3).T, np.ones(2, ">f8"), np.zeros((0, 2)), np.array(["ab", "c"])]
    plain = [
        *(None, True, 2**70, -1.5, 1j, "é", b"\xff\0", b"", bytearray(b"a"), {1, (2, 3)}, frozenset("a")),
        *(range(3), slice(1, None), pathlib.Path("a/b"), argparse.Namespace(lr=0.1, sizes=[1])),
        *(collections.Counter([3, 3]), collections.defaultdict(int, a=1), collections.deque([1], 2)),
        *(np.float64(0.5), np.float32(2), np.int64(3), np.bool_(True), np.dtype("f4"), np.str_("a")),
    ]
    marked = torch.ones(1)
    marked.note = "kept"
    facts = [torch.Size([2]), torch.half, torch.device("cuda", 1), torch.__version__]
    others = [marked, torch.tensor([7], dtype=torch.uint16)]
    got = pw.load(saved([plain, arrays * 2, facts, others], is_zip, pickle_protocol=protocol))
    assert got[0] == plain and list(map(type, got[0])) == list(map(type, plain))
    np.testing.assert_equal(got[1], arrays * 2)
    assert got[2] == [(2,), pw.float16, "cpu", str(torch.__version__)] and type(got[2][0]) is pw.Size
    assert (got[3][0].note, got[3][1].tolist()) == ("kept", [7])


def test_map_location_in_all_its_forms(webgpu, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
    content = saved(torch.arange(3.0)[1:]).getvalue()
    for map_location, wanted in [
        (None, "webgpu"),
        ("cpu", "cpu"),
        (pw.device("cpu"), "cpu"),
        ("cuda:0", "webgpu"),
        ({"cuda:1": "cpu"}, "cpu"),
        ({"cuda:0": "cpu"}, "webgpu"),
        (lambda storage, location: storage if location == "cuda:1" else None, "cpu"),
        (lambda storage, location: storage.cuda(0), "webgpu"),
        (lambda storage, location: None, "webgpu"),
    ]:
        loaded = pw.load(io.BytesIO(content), map_location, pickle, weights_only=False, mmap=True)
        assert (loaded.device, loaded.tolist()) == (wanted, [1, 2])
    for wrong in (0, "tpu", lambda storage, location: "cpu"):
        with pytest.raises(pw.Error, match=r"map_location|tpu"):
            pw.load(io.BytesIO(content), wrong)


@pytest.mark.parametrize("save", [pw.save, serialization.save])
def test_a_pipe_serves_as_a_file(save):
    out, into = os.pipe()
    with open(into, "wb", buffering=0) as file:
        save({"x": pw.arange(3)}, file)
    with open(out, "rb") as file:
        assert pw.load(file)["x"].tolist() == [0, 1, 2]


def test_a_missing_file_is_pythons_usual_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        pw.load(tmp_path / "nothing.pt")


def test_safetensors_that_starts_like_a_pickle_is_still_read():
    pw.save({"x" * 44: pw.ones(1)}, file := io.BytesIO())
    assert file.getvalue()[0] == 0x80
    assert pw.load(io.BytesIO(file.getvalue()))["x" * 44].item() == 1


@dataclasses.dataclass
class Config:
    width: int


@FORMATS
def test_a_class_is_built_only_while_the_program_vouches_for_it(is_zip, monkeypatch):
    monkeypatch.setattr(Config, "__module__", "argparse")
    monkeypatch.setattr(argparse, "Config", Config, raising=False)
    content = saved([Config(3), pw.ones(1)], is_zip, serialization.save).getvalue()
    assert serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content)) == ["argparse.Config"]
    with serialization.safe_globals([Config, np.dtype]):
        assert pw.load(io.BytesIO(content))[0] == Config(3)
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Config.*add_safe_globals\(\[Config\]\)"):
        pw.load(io.BytesIO(content), weights_only=False)


@FORMATS
def test_a_whole_module_is_refused_both_ways(is_zip, tmp_path):
    with pytest.raises(pw.Error, match=r"torch\.nn\.modules\.container\.Sequential.*state_dict"):
        pw.load(saved(network(torch), is_zip), weights_only=False)
    path, model = tmp_path / "model.pt", network(pw)
    path.write_bytes(b"old")
    for thing in (model, {"deep": [model]}, pw.optim.SGD(model.parameters())):
        with pytest.raises(pw.Error, match=r"Sequential.*state_dict|SGD.*state_dict"):
            serialization.save(thing, path, _use_new_zipfile_serialization=is_zip)
    with pytest.raises(pw.Error, match="lambda"):
        serialization.save(lambda: 0, path)
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["model.pt"]
