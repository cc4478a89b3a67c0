"""Reports a run's progress: scores in words, a progress bar on standard error, and TensorBoard's logs."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..backends.compile_progress import CompileProgress, compile_progress
from ..errors import ArgumentError
from ..files.atomic import StrPath
from ..files.events import EventFile, scalar
from .async_utils import IN_BROWSER
from .run_files import make_folder
from .validation import SEES_ANSWER

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

if TYPE_CHECKING:
    from .trainer import Trainer

LOG_PERIOD = 10  # seconds

_SCORES = {
    "loss": "loss {:.4g}",
    "accuracy": "accuracy {:.1%}",
    "balanced_accuracy": "balanced accuracy {:.1%}",
    "exact_match": "exact match {:.1%}",
    "r2": "R² {:.3f}",
    "bits_per_byte": "{:.3f} bits per byte",
}


def figure(value: float, digits: int = 3) -> str:
    """With that many significant digits, or all before the point: 0.00123, 468,680, 4.69 × 10²⁸."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    rounded = float(f"{value:.{digits}g}")
    if rounded and not 1e-6 <= abs(rounded) < 1e12:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{float(mantissa):.{digits}g} × 10{str(int(exponent)).translate(_RAISED)}"
    if abs(rounded) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    whole, point, decimals = np.format_float_positional(abs(rounded), trim="-").partition(".")
    return f"{'-' * (rounded < 0)}{int(whole):,}{point}{decimals}"


def scores_in_words(scores: Mapping[str, Any], prefix: str = "") -> str:
    known = {name: scores.get(prefix + name) for name in _SCORES}
    parts = [_SCORES[name].format(x) for name, x in known.items() if isinstance(x, int | float)]
    for name in ("mae", "rmse"):
        if isinstance(error := scores.get(prefix + name), int | float):
            parts.append(f"{name.upper()} {amount(error, scores.get(prefix + 'unit'))}")
    return ", ".join(parts)


def amount(value: float, unit: object = None) -> str:
    """Four digits, and no exponent for the sums that people deal in."""
    return figure(value, 4) + (f" {unit}" if unit else "")


def examples_in_words(scores: Mapping[str, Any], prefix: str = "") -> str:
    """What the scores are from: "69 examples", or "4,096 of 20,000 examples". Empty if they do not say."""
    count, total, tokens = (scores.get(prefix + name) for name in ("examples", "total_examples", "tokens"))
    if not isinstance(count, int):
        return f"{tokens:,} tokens" if isinstance(tokens, int) else ""
    text = f"{count:,} example{'s' * (count != 1)}"
    if isinstance(total, int) and total > count:
        text = f"{count:,} of {total:,} examples"
    text += f" ({tokens:,} tokens)" if isinstance(tokens, int) else ""
    return text + ", by generating" * bool(scores.get(prefix + "by_generating"))


def scores_on_examples(scores: Mapping[str, Any], prefix: str = "") -> str:
    return ", on ".join(filter(None, [scores_in_words(scores, prefix), examples_in_words(scores, prefix)]))


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def _size() -> dict[str, Any]:
    """A container's terminal may say that it has no rows, and tqdm then draws nothing."""
    with suppress(OSError, ValueError):
        if not all(os.get_terminal_size(sys.stderr.fileno())):
            return {"ncols": 100, "nrows": 24}
    return {"dynamic_ncols": True}


class ProgressBar:
    def __init__(self, trainer: Trainer, enabled: bool) -> None:
        self._trainer, self._enabled = trainer, enabled
        self._validated = trainer.report().get("last_val_step")
        self._started = self._logged_at = perf_counter()
        self._first_step = trainer.step
        self._bar: Any = None
        self._status_shown = "starting"
        self._has_warned = self._is_encoding = False

    def __enter__(self) -> Self:
        if self._enabled and not IN_BROWSER and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm import tqdm

            total = self._trainer.settings.steps
            layout = "{percentage:3.0f}%|{bar}| {desc}" if total else "{desc}"
            self._bar = tqdm(
                desc=self._status_shown,
                total=total,
                initial=self._trainer.step,
                bar_format=layout,
                miniters=0,
                leave=False,
                **_size(),
            )
            self._outer_progress = compile_progress.set(CompileProgress(self._show_compiling))
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            compile_progress.reset(self._outer_progress)
            self._bar.close()

    def _show_compiling(self, text: str) -> None:
        with suppress(OSError):
            self._bar.set_description_str(text or self._status_shown)

    def update(self) -> None:
        if not self._enabled:
            return
        if encoded := self._trainer.encoded:
            self._show_encoding(*encoded)
            return
        self._is_encoding = False
        report = self._trainer.report()
        status = self._status(report)
        if report.get("last_val_step") != self._validated:
            self._validated = report.get("last_val_step")
            self._log(f"{status} · validation {scores_on_examples(report, 'last_val_')}")
            if report.get("last_val_by_generating") and not self._has_warned:  # before hours go into it
                self._has_warned = True
                self._log(f"warning: {SEES_ANSWER}")
        elif self._bar is None and perf_counter() - self._logged_at > LOG_PERIOD:
            self._log(status)
        if self._bar is not None:
            note = " · validating" if self._trainer.activity == "validating" else ""
            self._status_shown = status + note
            self._bar.set_description_str(self._status_shown, refresh=False)
            self._bar.update(report["steps"] - self._bar.n)

    def _show_encoding(self, done: int, total: int) -> None:
        status = f"computing the encoder's features · {done:,}/{total:,} examples"
        if self._bar is not None:
            self._status_shown = status
            self._bar.set_description_str(status, refresh=False)
            self._bar.update(0)
        elif not self._is_encoding or perf_counter() - self._logged_at > LOG_PERIOD:
            self._log(status)
        self._is_encoding = True

    def _status(self, report: Mapping[str, Any]) -> str:
        planned, minutes = report["planned_steps"], self._trainer.settings.minutes
        parts = [f"step {report['steps']}" + (f"/{planned}" if planned else "")]
        if report["train_loss"] is not None:
            parts.append(f"loss {report['train_loss']:.4g}")
        if report["steps"] <= self._first_step + 1:  # which compiles, and says nothing of the speed
            return " · ".join(parts)
        if report["ms_per_step"]:
            parts.append(f"{report['ms_per_step']:.{0 if report['ms_per_step'] > 20 else 1}f} ms/step")
        limits = [report["seconds_left"], minutes and 60 * minutes - (perf_counter() - self._started)]
        if left := [each for each in limits if each]:
            parts.append(f"{clock(max(min(left), 0))} left")
        return " · ".join(parts)

    def _log(self, line: str) -> None:
        self._logged_at = perf_counter()
        with suppress(OSError):  # a closed terminal or a full log is no reason to stop training
            if self._bar is None:
                print(line, file=sys.stderr, flush=True)
            else:
                self._bar.write(line, file=sys.stderr)


class TensorBoard:
    """A context manager that is also an `on_update` for `Trainer.fit`.

        with TensorBoard("logs/first") as board:
            trainer.fit(on_update=board)

    It logs `train/loss` and `train/lr` for each step, and `val/...` for each validation. A resumed run
    replaces what was logged beyond the step that it starts from.
    """

    def __init__(self, folder: StrPath) -> None:
        self._folder = Path(os.path.abspath(os.path.expanduser(folder)))  # never taken for an address
        self._writer: Any = None
        self._step: int | None = None  # the last that is logged
        self._validated, self._examples = 0, math.inf

    def __enter__(self) -> Self:
        make_folder(self._folder)
        self._writer = EventFile(self._folder)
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
        self._writer.purge(step + 1)
        self._step = self._validated = step

    def _log(self, step: int, scalars: dict[str, float]) -> None:
        values = [scalar(tag, value) for tag, value in scalars.items() if math.isfinite(value)]
        self._writer.add_summary(values, step)
