"""A run at one step, whole and on the host: what a checkpoint is in memory, and where it is saved."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import GenericAlias
from typing import Any, NotRequired, TypedDict

import numpy as np

from ..core import Tensor
from ..core.ops.checks import expect_choice
from ..core.ops.creation import tensor
from ..data import Preprocessor
from ..errors import ArgumentError, FileError
from ..files import safetensors
from ..files.atomic import Chunk, StrPath
from ..files.state import OUTLINE, flatten, unflatten
from ..models import Spec
from ..models.fine_tuning import add_lora, has_lora, merged_weights
from ..nn import Module
from ..nn.init import skip_init
from ..schema import SchemaError, structure
from ..tasks import TASKS, Task
from . import run_files
from .frozen import keep_image_shape
from .run_files import BEST, INDEX, PREPROCESSING, STATE, WEIGHTS
from .settings import OF_UPDATES, Phase, Settings

_RECORD = ("model", "settings", "data", "report", "validations")  # in run.json


@dataclass(frozen=True, eq=False)
class Run:
    """Saved as a folder or a zip of safetensors and JSON. Opening one runs no code.

    Attributes:
        model: its `name`; its `spec`, or for a Python class perhaps its `source` and `arguments`;
            and which of "loss" and "optimizer" were the user's own, as `custom`.
        data: its `name`, `task`, `hash`, shapes, and the `origin` from which it can be loaded again.
        report: as `Trainer.report` gave it.
        weights: those of the last step, from which training goes on.
        state: the optimizer, random state, position in the data and every step's loss. None if not read.
        best_changes: the arrays in which the best weights differ from the last.
    """

    model: dict[str, Any]
    settings: Settings
    data: dict[str, Any]
    report: dict[str, Any]
    validations: list[dict[str, float]] = field(repr=False)
    preprocessor: Preprocessor = field(repr=False)
    weights: dict[str, np.ndarray] = field(repr=False)
    state: dict[str, Any] | None = field(repr=False)
    best_changes: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def step(self) -> int:
        return self.report["steps"]

    @property
    def task(self) -> Task:
        return TASKS[self.data["task"]]

    @property
    def best_step(self) -> int:
        """The step with the lowest validation loss; the last, if there was no validation."""
        return self.report.get("best_step", self.step)

    @property
    def best_weights(self) -> dict[str, np.ndarray]:
        return self.weights | self.best_changes

    @property
    def phases(self) -> list[Phase]:
        """As `Trainer.phases`. A run of format 1 knows only its last settings."""
        only = [{"start": 0, **{name: getattr(self.settings, name) for name in OF_UPDATES}}]
        return list((self.state or {}).get("phases", only if self.step else []))

    @property
    def decay_factor(self) -> float | None:
        """What cross-validation chose to multiply the setting `weight_decay` by, if it did."""
        return self.report.get("decay_factor")

    @property
    def spec(self) -> Spec | None:
        return None if self.model["spec"] is None else Spec(self.model["spec"])

    def example_inputs(self) -> Tensor:
        """A batch of two, of the shape and type that the model takes."""
        return tensor(self.preprocessor.example_inputs(2, self.data["input_shape"]))

    def weights_in_words(self) -> str:
        among = f", the best of {self.step:,} steps" if self.best_step != self.step else ""
        return f"the weights of step {self.best_step:,}{among}"

    def _chosen(self, weights: str) -> dict[str, np.ndarray]:
        expect_choice("Run", "weights", weights, ("best", "last"))
        return self.best_weights if weights == "best" else self.weights

    def merged_weights(self, weights: str = "best") -> dict[str, np.ndarray]:
        """The "best" or "last" weights of the plain model: what LoRA learned is added in."""
        settings, chosen = self.settings, self._chosen(weights)
        return merged_weights(chosen, settings.lora_alpha) if settings.lora_rank else chosen

    def build(self, model: Module | None = None, *, merge: bool = True, weights: str = "best") -> Module:
        """The model with its "best" or "last" weights, on the default device.

        A run of a Python class needs an instance to fill.
        Without `merge`, LoRA's matrices stay apart, as `models.save_lora` needs them.
        """
        if model is None:
            if (spec := self.spec) is None:
                raise ArgumentError(self.missing_code("model"))
            with skip_init():
                model = spec.build()
            keep_image_shape(model, self.data["input_shape"])
        settings = self.settings
        if settings.lora_rank and not (merge or has_lora(model)):
            add_lora(model, settings.lora_rank, settings.lora_alpha, settings.lora_targets or "*")
        model.load_state_dict(self._chosen(weights) if has_lora(model) else self.merged_weights(weights))
        return model

    def settings_to_resume(self, model: Module | None, options: dict[str, Any]) -> dict[str, Any]:
        """Checks that all that was Python code has been passed again."""
        if self.state is None:
            raise ArgumentError("this run was opened without its training state, so it cannot go on")
        if model is None and self.model["spec"] is None:
            raise ArgumentError(self.missing_code("model"))
        for part in self.model["custom"]:
            if isinstance(options.get(part), str | None):
                raise ArgumentError(self.missing_code(part))
        settings = self.settings.to_dict()
        if isinstance(options.get("optimizer"), str) and options["optimizer"] != settings["optimizer"]:
            raise ArgumentError(f"a run keeps its optimizer, and this one's is {settings['optimizer']}")
        return settings

    def missing_code(self, part: str) -> str:
        """The message for a "model", "loss" or "optimizer" that must be passed again."""
        name = f" ({self.model['name']})" if part == "model" else ""
        return f"this run's {part} is Python code{name}, which a run does not hold; pass it as {part}=..."

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """To a folder, or to one file if the name ends in .zip. A crash leaves the old run or the new."""
        place = Path(os.path.expanduser(path))
        run_files.check_free(place, overwrite)
        run_files.write(place, *self._parts())

    def to_zip(self) -> bytes:
        return run_files.zipped(*self._parts())

    def _parts(self) -> tuple[dict[str, Any], run_files.Files]:
        record = {name: getattr(self, name) for name in _RECORD} | {"settings": self.settings.to_dict()}
        files: dict[str, list[Chunk]] = {
            WEIGHTS: list(safetensors.encode(*_each_once(self.weights))),
            PREPROCESSING: [json.dumps(self.preprocessor.to_json()).encode()],
        }
        if self.best_changes:
            files[BEST] = list(safetensors.encode(*_each_once(self.best_changes)))
        if self.state is not None:
            files[STATE] = list(safetensors.encode(*flatten(self.state)))
        return record, files

    @classmethod
    def open(cls, source: StrPath | bytes, *, state: bool = True, name: str | None = None) -> Run:
        """Reads and checks a folder, a zip, or a zip's bytes. Only resuming needs the `state`."""
        if not isinstance(source, bytes):
            name, source = name or str(source), os.path.expanduser(source)
        name = name or "the uploaded file"
        record, files = run_files.read(source, name, [WEIGHTS, BEST, PREPROCESSING, *[STATE] * state])
        try:
            if record["version"] == 1 and isinstance(record.get("report"), dict):
                record["report"] = _report_of_format_1(record["report"])
            structure(record, _Record, extra_keys=True)
            scores = [record["report"], record["validations"]]
            if record["data"]["task"] not in TASKS or not _is_finite(scores):
                raise ArgumentError(f"{INDEX} holds an unknown task, or a score that is not finite")
            run = cls(
                **{key: record[key] for key in _RECORD if key != "settings"},
                settings=Settings().replace(**record["settings"]),
                preprocessor=Preprocessor.from_json(json.loads(files[PREPROCESSING])),
                weights=_weights_in(files, WEIGHTS),
                state=unflatten(safetensors.decode(files[STATE], STATE), STATE) if state else None,
                best_changes=_weights_in(files, BEST) if BEST in files else {},
            )
            if state:
                _check_state(run)
        except SchemaError as error:
            raise ArgumentError(f"the run {name} is damaged: {error}") from None
        except (ValueError, RecursionError) as error:
            raise ArgumentError(f"the run {name} cannot be opened: {error}") from None
        return run


def model_record(name: str, **known: Any) -> dict[str, Any]:
    """For `Run.model`."""
    return {"name": name, "spec": None, "source": None, "arguments": {}, "custom": []} | known


def _fields(**kinds: Any) -> Any:
    """The type of a dict that has at least these keys."""
    return TypedDict("Fields", kinds)  # type: ignore[operator]


def _list_of(**kinds: Any) -> Any:
    return GenericAlias(list, _fields(**kinds))


_Record = _fields(
    model=_fields(name=str, spec=dict | None, source=str | None, arguments=dict, custom=list[str]),
    settings=dict,
    data=_fields(
        name=str,
        task=str,
        hash=str,
        origin=_fields(source=str | None, options=dict, seed=int),
        input_shape=list[int],
        output_shape=list[int],
    ),
    report=_fields(
        steps=int, best_step=int, seconds=float, device=str, adapter=str, decay_factor=NotRequired[float]
    ),
    validations=_list_of(step=int, loss=float),
)
_State = _fields(
    optimizer=_fields(state=dict, param_groups=_list_of(params=list[int])),
    buffers=dict,
    random=np.ndarray,
    position=int,
    losses=np.ndarray,
    untrained_loss=NotRequired[float | None],
    phases=NotRequired[_list_of(start=int)],
    best=NotRequired[_fields(step=int, loss=float, size=int, since=int, changes=dict)],
)


def _check_state(run: Run) -> None:
    state = structure(run.state, _State, "state", extra_keys=True)
    if state["losses"].shape != (run.step,):
        raise ArgumentError(f"{STATE} is not of step {run.step}")
    for phase in run.phases:
        Settings().replace(**{name: phase.get(name) for name in OF_UPDATES})
    if "best" in state and all(each["step"] != state["best"]["step"] for each in run.validations):
        raise ArgumentError(f"{INDEX} lacks the validation of its best step")


def _weights_in(files: dict[str, bytes], name: str) -> dict[str, np.ndarray]:
    return structure(unflatten(safetensors.decode(files[name], name), name), dict[str, np.ndarray], "weights")


def _report_of_format_1(report: dict[str, Any]) -> dict[str, Any]:
    """Adds the keys that format 1 lacks. Such a run kept only its last weights, so they are its best."""
    latest = {f"last_{name}": score for name, score in report.items() if name.startswith("val_")}
    return report | latest | {"best_step": report.get("steps"), "stopped_early": False}


def _each_once(weights: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """As `flatten`, but a tied weight is stored under its first name, and an outline has the others."""
    arrays, metadata = flatten(weights)
    first_names = {id(array): name for name, array in reversed(arrays.items())}
    if len(first_names) == len(arrays):
        return arrays, metadata
    outline = {"dict": [[name, {"tensor": first_names[id(array)]}] for name, array in arrays.items()]}
    stored = {name: array for name, array in arrays.items() if first_names[id(array)] == name}
    return stored, metadata | {OUTLINE: json.dumps(outline)}


def _is_finite(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


class Destination:
    """Where a trainer saves. It replaces no other run unasked, and has one writer at a time."""

    def __init__(self, path: StrPath, overwrite: bool) -> None:
        self.path = Path(os.path.expanduser(path))
        self._may_replace = overwrite
        self.step: int | None = None  # of what was last written
        run_files.check_free(self.path, overwrite)
        self.is_new = not run_files.holds_run(self.path)

    def write(self, run: Run) -> None:
        run.save(self.path, overwrite=self._may_replace)
        self.step, self._may_replace = run.step, True

    def remove(self) -> None:
        """Removes what was written, unless that replaced something."""
        if self.is_new and self.step is not None:
            run_files.remove(self.path)
            self.step = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder and locks the run. A folder that stays empty is removed again."""
        is_zip = run_files.is_zip(self.path)
        folder = self.path.parent if is_zip else self.path
        run_files.make_folder(folder)
        if not os.access(folder, os.W_OK):
            raise FileError(f"cannot save the run in {folder}: permission denied")
        try:
            with run_files.locked(self.path, f"the run {self.path} is being trained already"):
                yield
        finally:
            if self.step is None:
                with suppress(OSError):
                    self.path.rmdir()
