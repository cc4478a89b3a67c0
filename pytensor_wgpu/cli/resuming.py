"""From `train --resume` to a trainer at its run's last checkpoint."""

from __future__ import annotations

import os

from ..backends.webgpu.opening import list_adapters
from ..data import Options
from ..errors import ArgumentError
from ..training import Run, Trainer
from ..training.run_files import holds_run
from ..training.settings import ADJUSTABLE
from . import arguments, python_models
from .choices import Choices
from .terminal import say

_CURES = ("batch_size", "accumulate", "clip", "precision")  # for a lack of memory, and for divergence


def resume(path: str, choices: Choices, overwrite: bool) -> tuple[Trainer, str]:
    """Also gives where the run is saved from here on."""
    places, saved = choices.places, Run.open(path)
    options = Options.from_dict(choices.options).to_dict()
    if "val_file" in options:  # it may have moved; its content is checked with the rest
        saved.data["origin"]["options"]["val_file"] = options["val_file"]
    _check_same_run(saved, choices, options)
    if saved.settings.steps is not None:
        choices.settings.setdefault("minutes", None)  # it bounded one sitting, and this one goes to the end

    device, adapter = places.get("device"), places.get("adapter")
    if not (device or adapter or os.environ.get("PYTENSOR_WGPU_DEVICE")):
        device, adapter = _same_device(saved)
    arguments.use_device(device, adapter)
    out = places.get("out", path)
    trainer = Trainer.resume(
        saved,
        places.get("data"),
        model=python_models.model_of(saved, places.get("model")),
        out=out,
        overwrite=overwrite or (holds_run(out) and os.path.samefile(out, path)),
        **choices.settings,
    )
    if "model" in places:
        trainer.about_model.update(python_models.named(places["model"]))
    earlier = saved.report["adapter"], saved.report.get("kernels", trainer.device.kernels)
    if earlier != (trainer.device.adapter, trainer.device.kernels):
        place = " with ".join(str(part) for part in earlier if part)
        say(f"This run comes from {place}, so its last digits may differ here.")
    return trainer, out


def _check_same_run(saved: Run, choices: Choices, options: dict[str, object]) -> None:
    wanted, kept = saved.settings.replace(**choices.settings).to_dict(), saved.settings.to_dict()
    fixed = [name for name in kept if wanted[name] != kept[name] and name not in (*ADJUSTABLE, *_CURES)]
    fixed += [key for key, x in options.items() if x != saved.data["origin"]["options"].get(key)]
    named = choices.places.get("preset") or choices.places.get("example", saved.model["name"])
    if named != saved.model["name"] or choices.model or "init" in choices.places:
        fixed.append("the model")
    if fixed:
        raise ArgumentError(f"{', '.join(fixed)} cannot change when a run goes on; start a new one")


def _same_device(saved: Run) -> tuple[str | None, str | None]:
    if saved.report["device"] == "cpu":
        return "cpu", None
    adapter = saved.report["adapter"]
    return ("webgpu", adapter) if any(each.name == adapter for each in list_adapters()) else (None, None)
