"""The GPU family on whatever adapter there is, with a clock that the test sets."""

from concurrent.futures import wait

import numpy as np

import pytensor_wgpu as pw
from pytensor_wgpu.backends.base import HostTiming
from pytensor_wgpu.backends.webgpu.backend import WebGpuBackend
from pytensor_wgpu.backends.webgpu.kernels import matmul
from pytensor_wgpu.backends.webgpu.tuning import products, trials, tuner


class Known(HostTiming):
    """A read-back of these bytes."""


class Device:
    """Says that it is a GPU, and that a dispatch took `seconds(source)`."""

    def __init__(self, real, seconds):
        self._real, self.seconds = real, seconds
        self.adapter = real.adapter._replace(kind="GPU")
        self.has_timestamps, self.timestamp_period = True, 1.0
        self.sources, self.timed_seconds = {}, 0.0
        self.spoil = lambda source: source

    def __getattr__(self, name):
        return getattr(self._real, name)

    def create_pipeline(self, source, bindings):
        pipeline = self._real.create_pipeline(self.spoil(source), bindings)
        self.sources[pipeline] = source
        return pipeline

    def submit_and_time(self, dispatches, on_host=False):
        lengths = [self.seconds(self.sources[each.pipeline]) for each in dispatches]
        self.timed_seconds += sum(lengths)
        ticks = np.round(1e9 * np.cumsum([1, *lengths]))
        return Known(np.stack([ticks[:-1], ticks[1:]], 1).astype(np.int64).tobytes())


class FakeGpu:
    """Every product has two tilings: the default, and one with the other `prefetch`."""

    def __init__(self, monkeypatch):
        self._real, self._tilings = pw.get_default_device()._backend.device, matmul.tilings
        self.now, self.note, self.ratio = 0.0, "", 0.5  # of the other tiling's time to the default's
        self.others = set()  # the sources with the other tiling
        monkeypatch.setattr(matmul, "tilings", self._two_tilings)
        monkeypatch.setattr(products, "MIN_WORK", 2**12)
        for module in (tuner, trials):
            monkeypatch.setattr(module, "perf_counter", lambda: self.now)
        launch = products.Product.launch

        def noted_launch(product, number):
            found = launch(product, number)
            self.others.update([found.shader.source] * number)
            return found

        monkeypatch.setattr(products.Product, "launch", noted_launch)

    def _two_tilings(self, sizes, target):
        default = self._tilings(sizes, target)[0]
        return [default, default._replace(prefetch=not default.prefetch)]

    def open(self, kernels="gpu"):
        """As a new process would."""
        self.device = Device(self._real, lambda source: 1e-3 * (self.ratio if source in self.others else 1))
        self.backend = WebGpuBackend(self.device, kernels)
        self.backend.tuner.use(tuner.Note(lambda: self.note, lambda text: setattr(self, "note", text)))
        pw.set_device(pw.device(self.backend))

    def pass_time(self, seconds):
        self.now += seconds
        wait(self.backend.tuner._awaited)

    def uses_other_tiling(self, step):
        with pw.profile() as profile:
            step()
        return [each.source in self.others for each in profile.kernels() if each.name.startswith("matmul")]
