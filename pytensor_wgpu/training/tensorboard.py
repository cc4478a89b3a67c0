"""Writes a run's metrics where TensorBoard reads them."""

from __future__ import annotations

import math
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..errors import ArgumentError, FileError
from ..files.atomic import StrPath
from .run_files import make_folder

if TYPE_CHECKING:
    from .trainer import Trainer


class TensorBoard:
    """A context manager that is also an `on_update` for `Trainer.fit`.

        with TensorBoard("logs/first") as board:
            trainer.fit(on_update=board)

    It logs `train/loss` and `train/lr` for each step, and `val/...` for each validation. Whatever an earlier
    sitting logged beyond the step that this one starts from is superseded.
    """

    def __init__(self, folder: StrPath) -> None:
        try:
            from tensorboard.compat.proto import event_pb2
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        except ImportError:
            raise ArgumentError("TensorBoard is an extra: pip install 'pytensor-wgpu[tensorboard]'") from None
        self._protocol, self._open = event_pb2, EventFileWriter
        self._folder = Path(os.path.abspath(os.path.expanduser(folder)))  # never taken for an address
        self._writer: Any = None
        self._step: int | None = None  # the last that is logged
        self._validated, self._examples = 0, math.inf

    def __enter__(self) -> Self:
        make_folder(self._folder)
        try:
            self._writer = self._open(str(self._folder), flush_secs=5)
        except OSError as error:
            raise FileError(f"cannot write to {self._folder}: {error.strerror}") from None
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close()
        self._writer = None

    def __call__(self, trainer: Trainer) -> None:
        if self._writer is None:
            raise ArgumentError("a TensorBoard is used inside its `with` block")
        if self._step is None or trainer.step < self._step:  # a run that diverged has gone back
            self._restart(min(trainer.checkpoint.step if trainer.checkpoint else 0, trainer.step))
        assert self._step is not None
        for step, loss in enumerate(trainer.losses[self._step :].tolist(), self._step + 1):
            self._log(step, {"train/loss": loss, "train/lr": trainer.settings.lr_at(step - 1)})
        self._step = trainer.step
        for scores in trainer.validations:
            is_repeated = scores["step"] == self._validated and scores["examples"] > self._examples
            if scores["step"] > self._validated or is_repeated:  # a run's last may be done again, on more
                self._validated, self._examples = scores["step"], scores["examples"]
                names = {name for name, x in scores.items() if isinstance(x, float)} - {"train_loss"}
                self._log(scores["step"], {f"val/{name}": scores[name] for name in sorted(names)})

    def _restart(self, step: int) -> None:
        log = self._protocol.SessionLog(status=self._protocol.SessionLog.START)
        self._writer.add_event(self._protocol.Event(wall_time=time.time(), step=step + 1, session_log=log))
        self._step = self._validated = step

    def _log(self, step: int, scalars: dict[str, float]) -> None:
        event = self._protocol.Event(wall_time=time.time(), step=step)
        for tag, value in scalars.items():
            if math.isfinite(value):
                event.summary.value.add(tag=tag, simple_value=value)
        self._writer.add_event(event)
