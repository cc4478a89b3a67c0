"""No pickle runs code or exhausts memory, and a visitor's never reaches the unpickler."""

import argparse
import ast
import contextlib
import io
import pickle
import random
import struct
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.cli import main
from pytensor_wgpu.compat.pytorch.serialization import save
from pytensor_wgpu.files import hub
from pytensor_wgpu.serialization.unpickler import Unpickler
from pytensor_wgpu.training import Run

ROOT = Path(__file__).parents[2]


def ops(value):
    """The instructions that push a value."""
    return pickle.dumps(value, 2)[2:-1]


def named(name):
    return b"c%s\n%s\n" % tuple(name.encode().rsplit(b".", 1))


def call(name, *arguments):
    return named(name) + b"(" + b"".join(arguments) + b"tR"


def tensor(offset=0, shape=(4,), strides=(1,), count=4, key="0"):
    storage = b"(" + ops("storage") + named("torch.FloatStorage") + ops(key) + ops("cpu") + ops(count) + b"tQ"
    return call("torch._utils._rebuild_tensor_v2", storage, *map(ops, (offset, shape, strides, False, None)))


def archive(program, storage=bytes(16), compression=zipfile.ZIP_STORED, name="data.pkl"):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as entries:
        entries.writestr(f"a/{name}", b"\x80\x02" + program + b".")
        entries.writestr("a/data/0", storage)
    return io.BytesIO(file.getvalue())


HOSTILE = {
    "eval": (call("builtins.eval", ops("1 / 0")), r"pickled builtins\.eval"),
    "stack global": (ops("os") + ops("getcwd") + b"\x93)R", r"pickled os\.getcwd"),
    "inst": (b"(ios\ngetcwd\n", r"pickled os\.getcwd"),
    "attribute of a listed name": (named("collections.OrderedDict.fromkeys"), "pickled collections"),
    "nested load": (named("torch.storage._load_from_bytes"), "pickled torch.storage"),
    "extension": (b"\x82\x01", "EXT1"),
    "call of data": (ops("a") + b")R", "calls a str"),
    "build on a class": (named("argparse.Namespace") + ops({"x": 1}) + b"b", "attributes of a Global"),
    "build on a dtype": (named("torch.float32") + ops({"rank": 0}) + b"b", "attributes of a DType"),
    "build on a tensor": (tensor() + ops({"_layout": 0}) + b"b", "attributes of a Tensor"),
    "hidden method": (ops(OrderedDict()) + ops({"items": 0}) + b"b", "attributes of a OrderedDict"),
    "special method": (ops(argparse.Namespace()) + ops({"__deepcopy__": 0}) + b"b", "special"),
    "items of a tensor": (tensor() + ops(0) + ops(1) + b"s", "adds items to a Tensor"),
    "factory": (call("collections.defaultdict", named("builtins.bytearray")), "would call"),
    "object array": (ops(np.array([None])), "only numbers and strings"),
    "bare array": (named("numpy.ndarray") + ops(((2**40,),)) + b"\x81", "bare numpy.ndarray"),
    "offset": (tensor(offset=1), "within its storage"),
    "stride": (tensor(strides=(2,)), "within its storage"),
    "rank": (tensor(strides=(1, 1)), "within its storage"),
    "negative stride": (tensor(3, strides=(-1,)), "impossible"),
    "expansion": (tensor(shape=(2**30, 2**30), strides=(0, 0)), "within its storage"),
    "storage size": (tensor(count=2**50), "16 bytes for"),
    "storage key": (tensor(key="../../x"), "is missing"),
    "bytearray": (call("builtins.bytearray", ops(2**40)), "int where a str"),
    "endless set": (call("builtins.set", ops(range(2**40))), "range where a list"),
    "length": (b"\x8e" + struct.pack("<Q", 2**50), "damaged"),
    "deep key": (b"})" + b"\x85" * 1000 + b"Ns", "too large"),
    "doubling key": (b"})" + b"q\x00h\x00\x86" * 60 + b"Ns", "too large"),
    "copies": (ops(bytes(2**16)) + b"q\x09" + call("builtins.bytearray", b"h\x09") * 100, "unfolds"),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_pickle_is_refused(case):
    program, message = HOSTILE[case]
    with pytest.raises(pw.Error, match=message):
        pw.load(archive(program), weights_only=False)


def test_odd_but_harmless_files_are_read():
    assert pw.load(archive(tensor(), compression=zipfile.ZIP_DEFLATED)).tolist() == [0] * 4
    assert pw.load(archive(b"K\x07r\xff\xff\xff\xff")) == 7  # the last slot of the memo
    assert pw.load(archive(b"U\x01\xe9"), encoding="latin1") == "é"


def test_other_archives_are_refused():
    for file, message in [
        (archive(tensor(count=2**23), bytes(2**25), zipfile.ZIP_DEFLATED), "compressed"),
        (archive(b"N", name="constants.pkl"), "TorchScript"),
        (archive(b"N", name="run.json"), "other kind of zip"),
        (io.BytesIO(pickle.dumps({"a": 1})), "plain pickle"),
    ]:
        with pytest.raises(pw.Error, match=message):
            pw.load(file)


@pytest.mark.parametrize("is_zip", [True, False])
def test_damage_gives_only_our_error(is_zip):
    state = {"w": pw.nn.Parameter(pw.ones(2, 2).t()), "a": np.ones(2), "n": argparse.Namespace(s={1})}
    save(state, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    content, rng = file.getvalue(), random.Random(0)
    for length in range(0, len(content), 7):
        with pytest.raises(pw.Error):
            pw.load(io.BytesIO(content[:length]))
    for _ in range(500):
        changed = bytearray(content)
        changed[rng.randrange(len(content))] = rng.randrange(256)
        with contextlib.suppress(pw.Error):
            pw.load(io.BytesIO(changed))


def test_runs_models_and_data_never_reach_the_unpickler(tmp_path, monkeypatch):
    monkeypatch.setattr(Unpickler, "load", lambda *_: pytest.fail("a pickle was opened"))
    save({"weight": pw.ones(1)}, weights := tmp_path / "model.safetensors")
    pw.Trainer(None, "xor", steps=1, out=tmp_path / "run.zip").fit()
    with zipfile.ZipFile(tmp_path / "run.zip") as run, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        for name in run.namelist():
            bad.writestr(name, weights.read_bytes() if name.endswith(".safetensors") else run.read(name))
    for read in (
        lambda: Run.open(tmp_path / "bad.zip"),
        lambda: Run.open(weights),
        lambda: hub.ModelFiles(tmp_path).weights(),
        lambda: pw.load_graph(weights),
        lambda: pw.data.load(weights),
    ):
        with pytest.raises(pw.Error):
            read()
    for option in ("--init", "--resume"):
        for source in (tmp_path / "bad.zip", weights):
            assert main(["train", "--data", "xor", "--steps", "1", option, str(source)]) != 0


def test_nothing_that_serves_visitors_calls_load():
    """The import check forbids `serialization` to them, but cannot see `pw.load`."""
    files = [*(ROOT / "app").rglob("*.py"), *(ROOT / "pytensor_wgpu").rglob("*.py")]
    users = []
    for file in (each for each in files if "compat" not in each.parts):
        text = file.read_text()
        if "load" not in text:
            continue
        depth = len(file.relative_to(ROOT).parts) - 1
        for node in ast.walk(ast.parse(text)):
            match node:
                case ast.Attribute(ast.Name("pw" | "pytensor_wgpu" | "torch"), "load" | "serialization"):
                    users.append(file)
                case ast.ImportFrom(module, names, level) if "load" in [each.name for each in names]:
                    if module == "pytensor_wgpu" or (module is None and level == depth):
                        users.append(file)
    assert users == []
