"""Unfreezing an encoder, with the rate and the length that `train --unfreeze` would use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pytensor_wgpu.training import default_preset
from pytensor_wgpu.training.transfer import for_fine_tuning

from .design import Layer, is_pretrained

if TYPE_CHECKING:
    from .workspace import Workspace

_FOLLOWING = ("steps", "batch_size", "lr", "warmup")  # the settings that differ for fine-tuning


def is_frozen(work: Workspace, layer: Layer) -> bool:
    return layer.get("frozen") is True and not (is_pretrained(layer) and work.settings.unfreeze)


def has_cached_features(work: Workspace, path: str) -> bool:
    """Whether this layer is an encoder that runs once for each example, and not in each step."""
    layer = work.design.find(path) if path in work.review.encoders else None
    return layer is not None and is_frozen(work, layer) and not work.settings.augment


def _usual(work: Workspace, is_unfrozen: bool, has_trained_head: bool) -> dict[str, Any]:
    """Those that a lesson hides stay as it has them."""
    if work.data is None:
        return {}
    settings = default_preset(work.data).settings
    settings = for_fine_tuning(settings, work.data, has_trained_head) if is_unfrozen else settings
    return {name: getattr(settings, name) for name in _FOLLOWING if work.layout.shows(name)}


def unfreeze(work: Workspace, blocks: int | str) -> None:
    """The new run starts from the weights trained so far."""
    was_unfrozen = bool(work.settings.unfreeze)
    work.change_settings(
        unfreeze=blocks, unfreeze_after=None, lora_rank=None, lora_alpha=None, lora_targets=None
    )
    if bool(blocks) != was_unfrozen:
        work.settings = work.settings.replace(**_usual(work, bool(blocks), work.training.is_warm))
        work.settle("model")


def follow_start(work: Workspace) -> None:
    """A new head, as after Reset, needs steps of its own first. Settings that were changed by hand stay."""
    if work.settings.unfreeze and not work.design.encoder_path:  # its control has gone with the encoder
        work.settings = work.settings.replace(unfreeze=0, unfreeze_after=None)
    if work.settings.unfreeze and not work.training.step:
        is_warm = work.training.is_warm
        if _usual(work, True, not is_warm).items() <= work.settings.to_dict().items():
            work.settings = work.settings.replace(**_usual(work, True, is_warm))
