"""Transfer learning: where an encoder's weights come from, and which of them learn, when, and how fast."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal

from ..data import Dataset
from ..data.encoders import AUTO, NONE
from ..errors import ArgumentError, Error
from ..files import hub
from ..models import Spec
from ..models.pretrained import Encoder, describe, read_weights
from ..models.spec.encoders import pretrained_layers
from ..models.spec.network import block_of
from ..nn import Linear, Module
from .frozen import block_starts, encoders_of
from .settings import ALL, FINE_TUNING_SHARE, Settings

# On the run's rate. An adapter starts from nothing, so it needs more than weights that are good already.
ENCODER_LR_FACTOR, LORA_LR_FACTOR = 0.005, 0.1
FINE_TUNING_BATCH = 16
FINE_TUNING_EPOCHS, FEWEST_STEPS, MOST_STEPS = 4, 40, 2000

NO_ENCODER = "Training starts from nothing, because the pretrained encoder could not be had: "


# The weights


def with_default_encoder(data: Dataset) -> Dataset:
    """The data for the default model: photos are read for the default encoder, if its weights can be had.

    If they cannot, the photos are read as for a network that starts from nothing, and a warning says so.
    """
    is_default = data.origin["options"].get("encoder") == AUTO
    if (encoder := data.auto_encoder or (data.encoder if is_default else None)) is None:
        return data
    if data.encoder and data.pretrained is None:  # read with a run's preprocessing
        return data
    try:
        with hub.impatient():
            files = hub.ModelFiles(data.pretrained or encoder.name)
            read_weights(files, describe(files).without_classifier())
    except Error as error:
        plain = data.read_again(encoder=NONE, pretrained=None) if data.encoder else data
        return replace(plain, warnings=[*plain.warnings, f"{NO_ENCODER}{str(error).rstrip('.')}."])
    return data if data.encoder else data.read_again(encoder=AUTO)


def with_note_on_preparation(data: Dataset, model: object) -> Dataset:
    """Warns if a module holds a published encoder of images, and the images were not read for one."""
    if isinstance(model, Module) and data.kind == "images" and not data.encoder:
        for about in (each.description for each in encoders_of(model).values()):
            if about and about.image:
                note = (
                    f"The images do not have the size and scaling that {about.name} was trained on, so its "
                    f"features may be poor. Read them with data.load(source, encoder={about.name!r})."
                )
                return data if note in data.warnings else replace(data, warnings=[*data.warnings, note])
    return data


def pretrained_paths(model: Module | Spec | None) -> list[str]:
    """Of the layers of a spec, or of its model, that start from pretrained weights."""
    block = model._block if isinstance(model, Spec) else None if model is None else block_of(model)
    return [path for path, _ in pretrained_layers(block)] if block else []


def weights_for(spec: Spec, data: Dataset) -> hub.Source | Literal[False]:
    """For `Spec.build` in a new run: the encoder that the data were read for, if a layer asks for it."""
    if not (paths := pretrained_paths(spec)):
        return False
    if data.encoder is None or data.pretrained is None:
        raise ArgumentError(
            f"the layer {paths[0]!r} asks for pretrained weights, but none are named. Name its encoder with "
            "init, as in --init hf:NAME; or leave out its weight_init and frozen, to train it from nothing."
        )
    return data.pretrained


# What learns


def fine_tuning_steps(data: Dataset) -> int:
    steps = 10 * math.ceil(FINE_TUNING_EPOCHS * len(data.train) / FINE_TUNING_BATCH / 10)
    return min(max(steps, FEWEST_STEPS), MOST_STEPS)


def for_fine_tuning(frozen: Settings, data: Dataset, has_trained_head: bool = False) -> Settings:
    """The usual settings with `unfreeze` or LoRA, from the usual ones for a `frozen` encoder."""
    head_steps = 0 if has_trained_head else frozen.steps or 0
    return frozen.replace(
        steps=head_steps + fine_tuning_steps(data),
        batch_size=FINE_TUNING_BATCH,
        lr=float(f"{frozen.lr * FINE_TUNING_SHARE:.12g}") if has_trained_head else frozen.lr,
        warmup=FEWEST_STEPS // 4 if has_trained_head else frozen.warmup,
    )


def head_steps(settings: Settings, frozen: Settings, data: Dataset) -> int:
    """The default of `unfreeze_after`: as long as a frozen run, unless that leaves too little of this one."""
    if settings.steps is None:
        return frozen.steps or 0
    return min(frozen.steps or 0, max(settings.steps - fine_tuning_steps(data), settings.steps // 2))


def is_left_open(model: Module, data: Dataset) -> bool:
    """Whether an encoder has pretrained weights, and none of them is frozen. That means to unfreeze all."""
    paths = pretrained_paths(model)
    return any(
        all(param.requires_grad for param in each.parameters())
        for path, each in encoders_of(model).items()
        if path in paths or (data.encoder and each.description)
    )


def has_frozen_encoder(model: Module) -> bool:
    return any(not any(x.requires_grad for x in each.parameters()) for each in encoders_of(model).values())


def check(model: Module, settings: Settings, data: Dataset) -> None:
    """Refuses settings that need an encoder, or more of one, than the model has."""
    encoders = encoders_of(model)
    if settings.unfreeze and not encoders:
        cure = "Name one with --init hf:NAME. Photos get one by default only if no model or size is named."
        cause = next((each for each in data.warnings if each.startswith(NO_ENCODER)), cure)
        raise ArgumentError(f"unfreeze is for a pretrained encoder, and this model has none. {cause}")
    if settings.unfreeze and settings.lora_rank:
        raise ArgumentError("unfreeze and lora_rank are two ways to fine-tune an encoder; choose one")
    for encoder in encoders.values():
        name, blocks = type(encoder).__name__, len(encoder.block_list())
        if isinstance(settings.unfreeze, int) and settings.unfreeze > blocks:
            raise ArgumentError(
                f"unfreeze is {settings.unfreeze}, but this {name} has {blocks} blocks; give at most "
                f"{blocks}, or {ALL}"
            )
        has_linear = any(isinstance(each, Linear) for each in encoder.modules())
        if settings.lora_rank and not has_linear and settings.lora_targets in (None, ",".join(encoders)):
            raise ArgumentError(f"LoRA changes Linear layers, and a {name} has none; use unfreeze instead")


def unfreeze(encoder: Encoder, blocks: int | str) -> None:
    """Lets that many last blocks learn, with all that follows them, and freezes the rest."""
    first = 0 if isinstance(blocks, str) else block_starts(encoder)[-blocks]
    for place, param in enumerate(encoder.parameters()):
        param.requires_grad_(place >= first)


def keep_statistics(model: Module, settings: Settings) -> None:
    """Puts each encoder in the mode that it trains in. A few examples would spoil BatchNorm's statistics."""
    for encoder in encoders_of(model).values():
        encoder.stays_in_eval |= bool(settings.unfreeze or settings.lora_rank)
        encoder.train(encoder.training)


def encoder_factors(model: Module, settings: Settings) -> dict[str, float]:
    """The factor on the rate for each parameter of an encoder that is fine-tuned."""
    factor = LORA_LR_FACTOR if settings.lora_rank else ENCODER_LR_FACTOR
    tuned = encoders_of(model) if settings.unfreeze or settings.lora_rank else {}
    return {name: factor for path, each in tuned.items() for name, _ in each.named_parameters(path)}


def report_of(model: Module, data: Dataset) -> dict[str, Any]:
    """What a report says of the model's encoder, if it has one."""
    if (encoder := next(iter(encoders_of(model).values()), None)) is None:
        return {}
    described = data.encoder if pretrained_paths(model) else encoder.description
    blocks = encoder.block_list()
    return {
        "encoder": described.name if described else type(encoder).__name__,
        "encoder_blocks": len(blocks),
        "learning_blocks": sum(any(x.requires_grad for x in block.parameters()) for block in blocks),
        "learning_parameters": sum(param.numel() for param in model.parameters() if param.requires_grad),
    }
