"""Keeps `train` going when its GPU is lost."""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from ..backends.scope import PROCESS_SCOPE, current_scope
from ..core.devices import Device, set_device
from ..errors import Error
from ..training import Run, Trainer
from ..training.async_utils import blocking
from ..training.recovery import GpuGoneError, Retries, gave_up, reopened
from . import python_models
from .choices import Choices
from .terminal import say


class RecoveringFit:
    """Makes a trainer and fits it. After a loss, a new trainer goes on from the last checkpoint.

    Attributes:
        out: where the run is saved, once that is known.
        saved_step: of the last checkpoint that was written there.
    """

    def __init__(self, args: argparse.Namespace, choices: Choices) -> None:
        self._args, self._choices = args, choices
        self.out: str | None = None
        self.saved_step: int | None = None
        self._first: Run | None = None  # the checkpoint that --resume opened
        self._latest: Run | None = None
        self._resume: Callable[[], Trainer] | None = None
        self._seconds = 0.0  # of training, which --minutes bounds
        self._device: Device | None = None

    def run(
        self, begin: Callable[[], tuple[Trainer, str]], fit: Callable[[Trainer], dict[str, Any]]
    ) -> tuple[Trainer, dict[str, Any]]:
        retries = Retries()
        while True:
            try:
                return self._attempt(begin, fit)
            except Error as error:
                if (lost := self._lost_device()) is None:
                    raise
                step = self._latest.step if self._latest else 0
                if not retries.allow(step):
                    raise gave_up(error) from None
                what = "ran out of memory" if isinstance(error, MemoryError) else "was lost"
            say(f"The GPU {what}. Training goes on from {f'step {step:,}' if step else 'the start'}.")
            try:
                set_device(blocking(reopened(lost)))
            except GpuGoneError:
                if not self._has_progressed:  # which also ends a chain of new processes
                    raise
                raise SystemExit(self._in_new_process(lost)) from None

    def _attempt(
        self, begin: Callable[[], tuple[Trainer, str]], fit: Callable[[Trainer], dict[str, Any]]
    ) -> tuple[Trainer, dict[str, Any]]:
        self._device = None
        if self._resume is None:
            trainer, self.out = begin()
            self._first = trainer.checkpoint
        else:
            trainer = self._resume()
        self._device, trainer.controls.seconds_spent = trainer.device, self._seconds
        started = perf_counter()
        try:
            return trainer, fit(trainer)
        finally:
            self._seconds += perf_counter() - started
            self.saved_step = self.saved_step if trainer.saved_step is None else trainer.saved_step
            if trainer.device.is_lost and trainer.checkpoint:
                self._keep(trainer, trainer.checkpoint)

    def _lost_device(self) -> Device | None:
        backend = current_scope().backend or PROCESS_SCOPE.backend  # without opening one
        device = self._device or (backend and Device(backend))
        return device if device and device.is_lost else None

    @property
    def _has_progressed(self) -> bool:
        return bool(self._latest and self._latest.step > (self._first.step if self._first else 0))

    def _keep(self, trainer: Trainer, checkpoint: Run) -> None:
        """Holds on to what the next trainer needs, and not to this one, whose memory must go."""
        self._latest = checkpoint
        assert self.out is not None
        if self._has_progressed and checkpoint.step != self.saved_step:
            checkpoint.save(self.out, overwrite=True)
            self.saved_step = checkpoint.step
        in_place = self._args.resume is not None and "out" not in self._choices.places
        options = {
            "out": self.out,
            "overwrite": self._args.overwrite or in_place or self.saved_step is not None,
        }
        # Later checkpoints hold the settings that came with --resume.
        options |= self._choices.settings if self._first and checkpoint.state is self._first.state else {}
        self._resume = partial(_resumed, checkpoint, trainer.about_model, trainer.data, options)

    def _in_new_process(self, lost: Device) -> int:
        """Some drivers open a GPU again only for a process that has never used it. Gives the exit status."""
        args, places = self._args, self._choices.places
        flags = {name: places.get(name) for name in ("data", "base")}
        flags |= {"val": self._choices.options.get("val_file"), "tensorboard": args.tensorboard}
        flags |= {"resume": self.out, "adapter": places.get("adapter", lost.adapter), "profile": args.profile}
        if self._latest and (minutes := self._latest.settings.minutes):
            flags["minutes"] = str(max(minutes - self._seconds / 60, 0.01))
        command = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        command += [f"--{name}" for name in ("json", "overwrite") if getattr(args, name)]
        say("This process cannot open it again, so a new one takes over.")
        # It ends with this process, and Ctrl-C reaches it only from here.
        program = [sys.executable, "-m", "pytensor_wgpu.sweeps.trial_main", "train", *command]
        with subprocess.Popen(program, stdin=subprocess.PIPE, start_new_session=True) as process:
            try:
                return process.wait()
            except KeyboardInterrupt:
                if sys.platform != "win32":  # where it has had the Ctrl-C too
                    process.terminate()
                return process.wait()


def _resumed(checkpoint: Run, about: dict[str, Any], data: Any, options: dict[str, Any]) -> Trainer:
    model = None if about["spec"] is not None else python_models.another_instance(about)
    return Trainer.resume(replace(checkpoint, model=about), data, model=model, **options)
