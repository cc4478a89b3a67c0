"""The tuner finds faster tilings, in the background or on request, and changes nothing else."""

import asyncio
import gc
import json
import re

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.backends.scope import current_scope
from pytensor_wgpu.backends.webgpu import native_host, opening
from pytensor_wgpu.backends.webgpu.tuning import trials, tuner
from pytensor_wgpu.cli import main
from pytensor_wgpu.errors import OutOfMemoryError

from .fake_gpu import FakeGpu


@pytest.fixture
def gpu(webgpu, monkeypatch):
    fake = FakeGpu(monkeypatch)
    fake.open()
    return fake


def product():
    a, b = (pw.tensor(np.random.default_rng(n).normal(size=(24, 24)), dtype=pw.float32) for n in range(2))
    return lambda: (a @ b).numpy()


def run_for(gpu, step, seconds):
    for _ in range(seconds):
        gpu.pass_time(1)
        step()


def training(compiled):
    """Its products have dropout and the update in their epilogues."""
    pw.manual_seed(0)
    model, x = pw.nn.Sequential(pw.nn.Linear(24, 24, bias=False), pw.nn.Dropout()), pw.randn(24, 24)
    optimizer = pw.optim.Adam(model.parameters())

    def step():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    run = pw.compile(step) if compiled else step
    return lambda: run().item()


@pytest.mark.long
@pytest.mark.parametrize("compiled", [False, True])
def test_a_long_run_gains_and_keeps_every_bit(gpu, compiled):
    def losses():
        step, found = training(compiled), []
        run_for(gpu, lambda: found.append(step()), 90)
        return found, pw.stats().peak_bytes, gpu.uses_other_tiling(step)

    gpu.backend.tuner.is_automatic = False
    *untuned, tilings = losses()
    assert tilings == [False, False]
    gpu.open()
    assert losses() == (*untuned, [True, True])
    gc.collect()
    assert pw.stats().live_bytes <= 256  # the random counter


def test_the_background_waits_for_a_long_run_and_keeps_to_its_share(gpu):
    step, gpu.device.seconds = product(), lambda source: 0.05 if source in gpu.others else 0.1
    before = step()
    run_for(gpu, step, 19)
    assert gpu.device.timed_seconds == 0
    for _ in range(20):
        run_for(gpu, step, 10)
        assert gpu.device.timed_seconds <= tuner.TIME_SHARE * gpu.now
    assert gpu.uses_other_tiling(step) == [True]
    np.testing.assert_array_equal(step(), before)


def test_a_choice_is_remembered_and_a_bad_note_is_ignored(gpu):
    product()()
    (found,) = pw.tune()
    assert (found.sizes, found.share, found.default_ms, found.ms) == ((1, 24, 24, 24), 1, 1, 0.5)
    assert re.fullmatch(r"matmul\w* 24x24x24: 1 ms -> 0.5 ms with \d+x\d+.*", str(found))
    assert pw.tune() == []
    gpu.open()
    assert gpu.uses_other_tiling(product()) == [True]
    ((key, entry),) = json.loads(gpu.note).items()
    of_other_kernel = json.dumps({key: f"1 {'0' * 16}"})
    for gpu.note in ("{", "[1]", json.dumps({key: 1}), json.dumps({key: f"9{entry}"}), of_other_kernel):
        gpu.open()
        assert gpu.uses_other_tiling(product()) == [False]


def test_the_default_stays_unless_another_wins_clearly(gpu):
    gpu.ratio = 0.97
    product()()
    assert [each.tiling for each in asyncio.run(pw.tune_async())] == ["default"]


def test_luck_in_the_first_rounds_is_not_enough(gpu):
    gpu.device.seconds = lambda source: 1e-3 * (0.5 if source in gpu.others and next(lucky, False) else 1)
    lucky = iter([True] * 20)
    product()()
    assert [each.tiling for each in pw.tune()] == ["default"]
    assert next(lucky, None) is None


@pytest.mark.parametrize("fault", ["one bit", "no compiler"])
def test_a_faster_tiling_that_is_wrong_is_refused(gpu, fault):
    def spoil(source):
        if source not in gpu.others:
            return source
        spoilt = re.sub(r"(var sum0_0\b[^;]*= vec4[^(]*\()0\.0\)", r"\g<1>1e-6)", source)
        assert spoilt != source
        return spoilt if fault == "one bit" else "nonsense"

    gpu.device.spoil, step = spoil, product()
    step()
    assert [each.tiling for each in pw.tune()] == ["default"]
    assert gpu.uses_other_tiling(step) == [False]


def test_an_error_in_the_background_does_not_reach_the_run(gpu, monkeypatch):
    def full(*arguments):
        raise OutOfMemoryError("full")

    step = product()
    monkeypatch.setattr(trials, "Block", full)
    run_for(gpu, step, 30)
    assert gpu.backend.tuner._skipped
    assert gpu.note == ""


def test_the_budget_bounds_it(gpu):
    step = product()
    step()
    current_scope().budget = pw.stats().peak_bytes + 1024
    run_for(gpu, step, 40)
    with pytest.warns(UserWarning, match="no room"):
        assert pw.tune() == []
    assert gpu.device.timed_seconds == 0


@pytest.mark.parametrize("has_timestamps", [False, True])
def test_without_timestamps_that_advance_only_a_request_tunes(gpu, has_timestamps):
    gpu.device.has_timestamps = has_timestamps
    step, gpu.device.seconds = product(), lambda source: 0
    run_for(gpu, step, 40)
    assert not gpu.backend.tuner.is_automatic
    assert gpu.note == ""
    submit = gpu.device.submit_and_read

    def timed_submit(work, spans):
        sources = [gpu.device.sources[each.pipeline] for each in work if hasattr(each, "pipeline")]
        gpu.now += sum(0.01 if each in gpu.others else 0.02 for each in sources)
        return submit(work, spans)

    gpu.device.submit_and_read = timed_submit
    (found,) = pw.tune()
    assert (found.default_ms, found.ms) == pytest.approx((20, 10))


def test_what_turns_it_off(gpu, monkeypatch):
    gpu.open("gpu/small-tiles")
    product()()
    assert pw.tune() == pw.tune("cpu") == []
    monkeypatch.setenv(tuner.TUNE_VARIABLE, "off")
    gpu.open()
    assert not gpu.backend.tuner.is_automatic
    monkeypatch.setenv(tuner.TUNE_VARIABLE, "0")
    with pytest.raises(ValueError, match="on or off"):
        gpu.open()


def test_an_adapter_has_a_note_in_the_cache_and_software_no_background(family, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTENSOR_WGPU_CACHE", str(tmp_path))
    backend = pw.get_default_device()._backend
    assert backend.tuner.is_automatic == backend.device.adapter.is_hardware
    assert backend.tuner._note.read() == ""
    backend.tuner._note.write("{}")
    assert native_host.remembered_tilings(opening.position_of(None)) == "{}"
    next(tmp_path.glob("tuned tilings*/*")).write_bytes(b"\xff\xfe")
    assert backend.tuner._note.read() == ""


@pytest.mark.long
def test_train_tunes_on_request_and_gets_the_same_loss(gpu, tmp_path, capsys, monkeypatch):
    def trained(*flags):
        words = [
            "train",
            "--data",
            "wine",
            "--steps",
            "4",
            "--json",
            "--out",
            str(tmp_path / str(len(flags))),
        ]
        assert main([*words, *flags]) == 0
        out, err = capsys.readouterr()
        return json.loads(out)["val_loss"], "tuned matmul" in err

    monkeypatch.setattr("pytensor_wgpu.cli.arguments.use_device", lambda *names: None)
    (loss, has_said), tuned = trained(), trained("--tune")
    assert not has_said
    assert tuned == (loss, True)
    assert any(entry.startswith("1 ") for entry in json.loads(gpu.note).values())
