"""`SummaryWriter` beside PyTorch's: TensorBoard's own reader must find the same events in both logs."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from torch.utils.tensorboard import SummaryWriter as TheirWriter

import pytensor_wgpu as pw
from pytensor_wgpu.utils.tensorboard import SummaryWriter


def log_everything(writer, lib):
    rng = np.random.default_rng(0)
    values = rng.normal(size=200).astype(np.float32)
    writer.add_scalar("loss", lib.tensor([0.25], requires_grad=True) * 2, 3, walltime=5.0)
    writer.add_scalar("return", np.array([7]), np.int64(4))
    writer.add_scalar("fine", 1 / 3, new_style=True, double_precision=True)
    writer.add_scalars("a/b", {"x": 1.0, "y": 2}, 1)
    writer.add_text("notes", "|é|b|", 2)
    for bins, most in [("tensorflow", None), ("auto", None), (30, 10)]:
        writer.add_histogram("weights", lib.tensor(values), 1, bins, max_bins=most)
    writer.add_image("rgb", lib.tensor(values[:60].reshape(3, 4, 5)), 1)
    writer.add_image("grey", rng.integers(0, 255, (5, 4), np.uint8), dataformats="HW")
    writer.add_images("grid", lib.tensor(values.reshape(10, 1, 4, 5)))
    settings = {"lr": 0.1, "layers": 2, "name": "a", "bias": True, "none": None}
    writer.add_hparams(settings, {"score": 0.5}, {"name": ["a", "b"]}, "trial")


def events_in(folder):
    for file in sorted(folder.rglob("*tfevents*")):
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                yield (str(file.parent.relative_to(folder)), event.step, value.tag), value


def test_the_events_are_pytorchs(tmp_path):
    for name, writer, lib in [("ours", SummaryWriter, pw), ("theirs", TheirWriter, torch)]:
        with writer(tmp_path / name) as opened:
            log_everything(opened, lib)
    ours, theirs = (list(events_in(tmp_path / name)) for name in ("ours", "theirs"))
    assert [key for key, _ in ours] == [key for key, _ in theirs] and len(ours) == 16
    for (_, got), (_, wanted) in zip(ours, theirs, strict=True):
        if wanted.HasField("image"):
            pixels = [np.array(Image.open(io.BytesIO(x.image.encoded_image_string))) for x in (got, wanted)]
            np.testing.assert_array_equal(*pixels)
        elif wanted.HasField("histo"):
            for field in ("min", "max", "num", "sum", "sum_squares", "bucket", "bucket_limit"):
                np.testing.assert_allclose(getattr(got.histo, field), getattr(wanted.histo, field), 1e-9)
        elif wanted.tag.startswith("_hparams_"):
            data = [HParamsPluginData.FromString(x.metadata.plugin_data.content) for x in (got, wanted)]
            assert data[0] == data[1]
        else:
            assert got == wanted


def test_an_unclosed_log_is_readable_and_a_resumed_one_replaces_its_end(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = SummaryWriter(comment="-try")
    assert first.log_dir.startswith("runs") and first.log_dir.endswith("-try")
    for step in range(4):
        first.add_scalar("loss", step, step)
    second = SummaryWriter(first.log_dir, purge_step=2)
    second.add_scalar("loss", 1e300, 2)
    scalars = EventAccumulator(first.log_dir).Reload().Scalars("loss")
    assert [(each.step, each.value) for each in scalars] == [(0, 0), (1, 1), (2, np.inf)]
    first.close(), second.close()


def test_what_cannot_be_logged_says_so(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        with pytest.warns(UserWarning, match="add_graph logs nothing"):
            writer.add_graph(pw.nn.ReLU(), pw.zeros(1))
        for message, call in {
            "one number": lambda: writer.add_scalar("a", pw.zeros(2)),
            "got str": lambda: writer.add_scalar("a", "1"),
            "no finite values": lambda: writer.add_histogram("a", np.array([np.nan])),
            "does not fit dataformats": lambda: writer.add_image("a", pw.zeros(2, 2)),
            "1, 3 or 4 channels": lambda: writer.add_image("a", pw.zeros(8, 8, 3)),
            "'sizes' is a list": lambda: writer.add_hparams({"sizes": [1]}, {}),
            "is an address": lambda: SummaryWriter("s3://bucket"),
        }.items():
            with pytest.raises(pw.Error, match=message):
                call()
