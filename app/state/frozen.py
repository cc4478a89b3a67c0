"""The frozen weights of a run's encoder. The browser stores them once, apart from what training changes."""

from __future__ import annotations

import hashlib
import weakref
from dataclasses import dataclass, replace

import numpy as np

from pytensor_wgpu import Error
from pytensor_wgpu.data import Upload
from pytensor_wgpu.files import safetensors
from pytensor_wgpu.models.pretrained.registry import Recovered
from pytensor_wgpu.training import Run

from .design import Design
from .encoder_layers import layers_of
from .model_files import name_of

PART = "frozen"


def frozen_weights(run: Run) -> dict[str, np.ndarray]:
    """Those that the run's steps leave as they are. It is empty for a run without a frozen encoder."""
    if getattr(run.preprocessor, "encoder", None) is None:
        return {}
    try:
        design = Design(run.model["spec"] or [])
        if not (path := design.encoder_path) or not (layer := design.find(path) or {}).get("frozen"):
            return {}
        keys = layers_of(layer, run.data["input_shape"]).frozen_weights(run.settings.unfreeze)
    except (Error, TypeError):  # a damaged model, which is stored whole
        return {}
    names = (f"{design.module_path(path)}.{key}" for key in keys)
    return {name: run.weights[name] for name in names if name in run.weights}


def recovered_from(run: Run) -> Recovered | None:
    """The pretrained encoder itself, if neither this run nor an earlier one can have changed it."""
    is_first = run.state is not None and not run.state.get("is_pretrained")
    if (
        not is_first
        or run.settings.unfreeze
        or run.settings.lora_rank
        or not (weights := frozen_weights(run))
    ):
        return None
    encoder, prefix = vars(run.preprocessor)["encoder"], f"{Design(run.model['spec']).encoder_path}."
    return Recovered(
        replace(encoder, name=name_of(encoder)), {key.removeprefix(prefix): x for key, x in weights.items()}
    )


@dataclass(frozen=True)
class Frozen:
    """`key` is a hash of the weights, so all work with the same ones shares a copy."""

    key: str
    weights: dict[str, np.ndarray]

    def to_file(self) -> Upload:
        return Upload("frozen.safetensors", b"".join(safetensors.encode(self.weights)))

    def taken_from(self, run: Run) -> Run:
        return replace(run, weights={name: x for name, x in run.weights.items() if name not in self.weights})


def joined(run: Run, files: list[Upload]) -> Run:
    """The whole run again, from its two stored parts."""
    for file in files:
        run = replace(
            run, weights=safetensors.decode(file.content, "the stored encoder").arrays | run.weights
        )
    return run


class FrozenFinder:
    """A trainer's checkpoints share their frozen arrays, so each is hashed only once."""

    def __init__(self) -> None:
        self._digests: dict[str, tuple[weakref.ref[np.ndarray], bytes]] = {}

    def find(self, run: Run) -> Frozen | None:
        if not (weights := frozen_weights(run)):
            return None
        whole = hashlib.sha256()
        for name, array in sorted(weights.items()):
            if name not in self._digests or self._digests[name][0]() is not array:
                digest = hashlib.sha256(np.ascontiguousarray(array).data).digest()
                self._digests[name] = weakref.ref(array), digest
            whole.update(f"{name}{array.shape}{array.dtype}".encode() + self._digests[name][1])
        return Frozen(f"{PART}-{whole.hexdigest()[:32]}", weights)
