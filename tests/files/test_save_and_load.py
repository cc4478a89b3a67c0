import io
import os

import numpy as np
import pytest
import safetensors.numpy

import pytensor_wgpu as pw
from pytensor_wgpu.files.atomic import write_atomically


def test_a_state_dict_is_a_plain_safetensors_file(device, tmp_path):
    state = {"0.weight": pw.randn(3, 2).t(), "count": pw.tensor(7), "mask": pw.tensor([True, False, True])}
    pw.save(state, tmp_path / "model.pt")
    official, loaded = safetensors.numpy.load_file(tmp_path / "model.pt"), pw.load(tmp_path / "model.pt")
    assert list(loaded) == list(state)
    for name, tensor in state.items():
        assert (loaded[name].dtype, loaded[name].device) == (tensor.dtype, device)
        np.testing.assert_array_equal(official[name], tensor.numpy())
        np.testing.assert_array_equal(loaded[name].numpy(), tensor.numpy())


def test_a_checkpoint_with_an_optimizer_goes_on_as_if_unbroken():
    def step(weight, optimizer):
        optimizer.zero_grad()
        (weight**2).sum().backward()
        optimizer.step()

    weight = pw.randn(4, requires_grad=True)
    optimizer = pw.optim.Adam([weight], lr=0.1, betas=(0.8, 0.9))
    step(weight, optimizer)
    file = io.BytesIO()
    pw.save({"weight": weight, "optimizer": optimizer.state_dict(), "epoch": 3, "best": None}, file)
    saved = pw.load(io.BytesIO(file.getvalue()), map_location="cpu")
    assert (saved["epoch"], saved["best"]) == (3, None)

    twin = saved["weight"].requires_grad_()
    twin_optimizer = pw.optim.Adam([twin])
    twin_optimizer.load_state_dict(saved["optimizer"])
    assert twin_optimizer.param_groups[0]["betas"] == (0.8, 0.9)
    step(weight, optimizer)
    step(twin, twin_optimizer)
    assert twin.tolist() == weight.tolist()


def test_tensors_whose_paths_read_alike_stay_apart(tmp_path):
    pw.save({"a.b": pw.tensor(1), "a": {"b": pw.tensor(2)}}, tmp_path / "f")
    loaded = pw.load(tmp_path / "f")
    assert (loaded["a.b"].item(), loaded["a"]["b"].item()) == (1, 2)


def test_other_widths_are_kept(tmp_path):
    safetensors.numpy.save_file(
        {"h": np.ones(2, np.float16), "d": np.ones(2), "i": np.arange(2)}, tmp_path / "f"
    )
    dtypes = {name: x.dtype for name, x in pw.load(tmp_path / "f").items()}
    assert dtypes == {"h": pw.float16, "d": pw.float64, "i": pw.int64}


def test_what_would_need_a_pickle_is_refused_and_the_old_file_stays(tmp_path):
    path = tmp_path / "f"
    path.write_bytes(b"old")
    with pytest.raises(pw.Error, match=r"SGD at 'optimizer'.*state_dict"):
        pw.save({"optimizer": pw.optim.SGD([pw.ones(1, requires_grad=True)])}, path)
    with pytest.raises(pw.Error, match="'names'"):
        pw.save({"names": np.array(["a"])}, path)
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["f"]


def test_missing_places_are_named(tmp_path):
    with pytest.raises(pw.Error, match=r"cannot read .*nothing"):
        pw.load(tmp_path / "nothing")
    with pytest.raises(OSError, match=r"cannot write .*nowhere"):
        pw.save({}, tmp_path / "nowhere" / "f")


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    def chunks():
        yield b"new"
        raise KeyboardInterrupt

    write_atomically(tmp_path / "f", b"old")
    with pytest.raises(KeyboardInterrupt):
        write_atomically(tmp_path / "f", chunks())
    assert (tmp_path / "f").read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["f"]


@pytest.mark.parametrize("file", [None, io.StringIO()])
def test_only_paths_and_binary_files_are_taken(file):
    for call in (lambda: pw.save({}, file), lambda: pw.load(file)):
        with pytest.raises(pw.Error, match="a path or a file opened in binary mode"):
            call()


def test_a_file_that_a_reader_holds_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError("in use")] * 2, os.replace

    def as_on_windows(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    write_atomically(tmp_path / "f", b"new")
    assert (tmp_path / "f").read_bytes() == b"new" and not refusals
