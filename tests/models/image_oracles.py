"""Image models with random weights, made and saved by timm and by the transformers library."""

import sys
from functools import cache
from unittest.mock import MagicMock

import torch
import transformers

_TORCHVISION = "datasets models models.feature_extraction ops ops.misc transforms transforms.functional"


@cache
def import_timm():
    """It imports torchvision, which is not installed. The stand-in is gone again afterwards."""
    names = ["torchvision", *(f"torchvision.{each}" for each in _TORCHVISION.split())]
    stand_in = MagicMock(FrozenBatchNorm2d=type("FrozenBatchNorm2d", (), {}), __spec__=None)
    stand_in.transforms = stand_in.functional = stand_in
    stand_in.RandomCrop = stand_in.ToTensor = object
    sys.modules.update(dict.fromkeys(names, stand_in))
    try:
        import timm
    finally:
        for name in names:
            del sys.modules[name]
    return timm


@torch.no_grad()
def randomised(model):
    """Zeros and ones would hide a misplaced bias or gain. These values keep the signal alive to the end."""
    torch.manual_seed(0)
    for key, each in model.state_dict().items():
        if each.ndim in (2, 4):
            each.normal_(0, (1.5 / each[0].numel()) ** 0.5)
        elif key.endswith(("weight", "running_var")):
            each.uniform_(0.7, 1.3)
        elif each.ndim:
            each.normal_(0, 0.3)
    return model.eval()


def write_timm(folder, architecture, config=None, **options):
    timm = import_timm()
    model = randomised(timm.create_model(architecture, **options))
    timm.models._hub.save_for_hf(model, folder, model_config=config, safe_serialization=True)
    return model


def make_transformers(name, made_with=None, **settings):
    kind = getattr(transformers, name)
    return randomised(kind(kind.config_class(**settings), **made_with or {}))


def output_of(model, images):
    """What the publisher's model gives: logits, or else pooled features."""
    if not isinstance(model, transformers.PreTrainedModel):
        return model(images)
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    output = model(images, **options)
    if "logits" in output:
        return output.logits
    return output.pooler_output.flatten(1) if "pooler_output" in output else output.last_hidden_state[:, 0]
