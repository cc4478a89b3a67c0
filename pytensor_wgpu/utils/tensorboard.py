"""`SummaryWriter`: logs for TensorBoard, which need not be installed to write them."""

from __future__ import annotations

import os
import platform
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Self

import numpy as np

from ..core import Tensor
from ..errors import ArgumentError, DTypeError, ShapeError
from ..files import events
from ..files.atomic import StrPath
from ..files.events import EventFile, Summary

__all__ = ["SummaryWriter"]

_GRID_COLUMNS = 8


def _not_logged(method: str, advice: str) -> Callable[..., None]:
    def warn(self: SummaryWriter, *args: Any, **kwargs: Any) -> None:
        warnings.warn(f"SummaryWriter.{method} logs nothing in pytensor-wgpu. {advice}", stacklevel=2)

    warn.__name__, warn.__doc__ = method, f"Warns that it logs nothing. {advice}"
    return warn


class SummaryWriter:
    """Writes event files to `log_dir`: by default `runs/`, the time, the host's name and `comment`.

    `purge_step` hides what an earlier run logged from that step on. `filename_suffix` ends the file's name.
    Each event is written at once, so `max_queue` and `flush_secs` change nothing.

    Every method logs under `tag`, at `global_step`, with the time `walltime` (by default, now).
    """

    def __init__(
        self,
        log_dir: StrPath | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        default = os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{platform.node()}{comment}")
        self.log_dir, self.filename_suffix = log_dir or default, filename_suffix
        if "://" in str(self.log_dir):
            raise ArgumentError(f"SummaryWriter: {self.log_dir} is an address; log to a local folder")
        self._files: dict[str, EventFile] = {}
        self._file()
        if purge_step is not None:
            self._file().purge(purge_step)

    def _file(self, run: str = "") -> EventFile:
        if run not in self._files:
            self._files[run] = EventFile(f"{os.fspath(self.log_dir)}/{run}", self.filename_suffix)
        return self._files[run]

    @property
    def file_writer(self) -> EventFile:
        return self._file()

    def get_logdir(self) -> StrPath:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Logs one number. `new_style` stores it as a tensor, in float64 with `double_precision`."""
        number = _number("add_scalar", scalar_value)
        value = (
            events.tensor_scalar(tag, number, double_precision) if new_style else events.scalar(tag, number)
        )
        self._file().add_summary([value], global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Logs several curves for the one chart `main_tag`. Each is a run, in a folder of its own."""
        for tag, number in tag_scalar_dict.items():
            value = events.scalar(main_tag, _number("add_scalars", number))
            self._file(f"{main_tag.replace('/', '_')}_{tag}").add_summary([value], global_step, walltime)

    def add_text(
        self, tag: str, text_string: str, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        """Logs `text_string`, which is shown as Markdown."""
        if not isinstance(text_string, str):
            raise DTypeError(f"add_text: expected a string, got {type(text_string).__name__}")
        self._file().add_summary([events.text(tag, text_string)], global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """`bins` is as for `np.histogram`; the default ones grow by a tenth. `max_bins` merges neighbours."""
        values = _array("add_histogram", values).astype(np.float64).reshape(-1)
        if not np.isfinite(values).any():
            raise ArgumentError(f"add_histogram: {tag!r} has no finite values")
        is_default = isinstance(bins, str) and bins == "tensorflow"
        counts, edges = np.histogram(values, _exponential_edges() if is_default else bins)
        if max_bins is not None and len(counts) > max_bins:
            starts = np.arange(0, len(counts), len(counts) // max_bins)
            counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
        if not len(filled := np.flatnonzero(counts)):
            raise ArgumentError(f"add_histogram: no value of {tag!r} lies within the bins")
        first, last = filled[0], filled[-1] + 1
        # A bucket is stored with its right edge only, so an empty one comes first.
        value = events.histogram(tag, values, edges[first : last + 1], np.append(0, counts[first:last]))
        self._file().add_summary([value], global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Logs bytes, or floats from 0 to 1. `dataformats` names the dimensions, from N, C, H and W."""
        pixels = _pixels(_array("add_image", img_tensor), dataformats.upper())
        self._file().add_summary([events.image(tag, pixels)], global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Logs a batch of images as a grid, with the arguments of `add_image`."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: int | None = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Logs a Matplotlib `figure`, or a list of them, as an image. With `close`, they are then closed."""
        from matplotlib import pyplot  # type: ignore[import-not-found, unused-ignore]
        from matplotlib.backends import backend_agg  # type: ignore[import-not-found, unused-ignore]

        images = []
        for each in figure if isinstance(figure, list) else [figure]:
            canvas = backend_agg.FigureCanvasAgg(each)
            canvas.draw()
            images.append(np.array(canvas.buffer_rgba())[..., :3])
            if close:
                pyplot.close(each)
        self.add_image(tag, np.stack(images), global_step, walltime, "NHWC")

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Logs one row of the table of hyperparameters, in the folder `run_name` (by default, the time).

        `hparam_dict` has its settings, `metric_dict` its results, and `hparam_domain_discrete` the values
        that a setting may take.
        """
        summaries = hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        run = run_name or str(time.time())
        for summary in summaries:
            self._file(run).add_summary(summary, global_step)
        for tag, number in metric_dict.items():
            self._file(run).add_summary([events.scalar(tag, _number("add_hparams", number))], global_step)
        self._files.pop(run).close()

    add_graph = _not_logged("add_graph", "Export the model to ONNX, and open that in a viewer.")
    add_embedding = _not_logged("add_embedding", "Save the rows as TSV, which the projector opens.")
    add_pr_curve = _not_logged("add_pr_curve", "Plot the curve, and use add_figure.")
    add_video = _not_logged("add_video", "Log its frames with add_images.")
    add_audio = _not_logged("add_audio", "Write a file with the wave module.")
    add_mesh = _not_logged("add_mesh", "Plot it, and use add_figure.")
    add_custom_scalars = _not_logged("add_custom_scalars", "add_scalars puts curves in one chart.")

    def flush(self) -> None:
        """Nothing waits to be written."""

    def close(self) -> None:
        """Closes the files. Logging more opens new ones."""
        while self._files:
            self._files.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def hparams(
    hparam_dict: Mapping[str, Any],
    metric_dict: Mapping[str, Any],
    hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
) -> tuple[Summary, Summary, Summary]:
    """The summaries that `add_hparams` writes, for `file_writer.add_summary`."""
    if not (isinstance(hparam_dict, Mapping) and isinstance(metric_dict, Mapping)):
        raise DTypeError("add_hparams: hparam_dict and metric_dict must be dicts")

    def plain(name: str, value: Any) -> events.Hparam:
        value = value.item() if isinstance(value, Tensor | np.generic) else value
        if isinstance(value, str | int | float):
            return str(value) if isinstance(value, str) else float(value)
        raise ArgumentError(f"add_hparams: {name!r} is a {type(value).__name__}, not a number or a string")

    settings = {name: plain(name, value) for name, value in hparam_dict.items() if value is not None}
    domains = {name: [plain(name, x) for x in each] for name, each in (hparam_domain_discrete or {}).items()}
    return events.hparams(settings, list(metric_dict), domains)


def _array(method: str, values: Any) -> np.ndarray:
    is_narrow = isinstance(values, Tensor) and values.is_floating_point() and values.element_size() < 4
    array = np.asarray(values.float() if is_narrow else values)
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"{method}: expected a tensor, an array or a number, got {type(values).__name__}")
    return array


def _number(method: str, value: Any) -> float:
    if (array := _array(method, value)).size != 1:
        raise ShapeError(f"{method}: expected one number, got the shape {array.shape}")
    return float(array.item())


@cache
def _exponential_edges() -> np.ndarray:
    positive = 1e-12 * 1.1 ** np.arange(774)  # up to 1e20
    return np.concatenate([-positive[::-1], [0], positive])


def _pixels(array: np.ndarray, order: str) -> np.ndarray:
    """As (height, width, channels) of bytes, with a batch laid out in rows."""
    if not (array.ndim == len(order) == len(set(order)) and {*"HW"} <= {*order} <= {*"NCHW"}):
        raise ShapeError(f"add_image: the shape {array.shape} does not fit dataformats={order!r}")
    absent = "".join(sorted({*"NC"} - {*order}))
    batch = np.einsum(f"{order}{absent}->NHWC", array.reshape(array.shape + (1,) * len(absent)))
    count, height, width, channels = batch.shape
    if channels not in (1, 3, 4) or not batch.size:
        raise ShapeError(
            f"add_image: the shape {array.shape}, read as {order}, is no image of 1, 3 or 4 channels"
        )
    if batch.dtype != np.uint8:
        batch = np.nan_to_num(batch.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    columns = min(count, _GRID_COLUMNS)
    batch = np.pad(batch, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    grid = batch.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    return grid.reshape(-1, columns * width, channels).repeat(3 if channels == 1 else 1, 2)
