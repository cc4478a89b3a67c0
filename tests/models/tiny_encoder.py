"""A MobileNet with random weights, as timm saves one, for tests that need an encoder and no hub."""

import json
from functools import cache

import numpy as np
from safetensors.numpy import save

import pytensor_wgpu as pw
from pytensor_wgpu.files import hub
from pytensor_wgpu.models.pretrained import describe


@cache
def mobilenet_files(size=64):
    """Its files by name. With `size=224`, it can stand in for the default encoder."""
    random, weights = np.random.default_rng(0), {}
    with pw.nn.init.skip_init():
        shapes = {key: x.shape for key, x in pw.models.MobileNet(num_classes=3).state_dict().items()}
    for key, shape in shapes.items():
        if len(shape) > 1:
            weights[key] = random.normal(0, (2.2 / np.prod(shape[1:])) ** 0.5, shape).astype(np.float32)
        elif shape:
            weights[key] = np.full(shape, key.endswith(("weight", "running_var")), np.float32)
        else:
            weights[key] = np.zeros((), np.int64)
    preprocessing = {
        "input_size": [3, size, size],
        "interpolation": "bicubic",
        "crop_pct": 0.875,
        "crop_mode": "center",
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
    }
    config = {"architecture": "mobilenetv3_small_100", "num_classes": 3, "pretrained_cfg": preprocessing}
    return {"config.json": json.dumps(config).encode(), "model.safetensors": save(weights)}


@cache
def vit_files(size=32):
    """A ViT of three thin blocks, for tests that build an encoder many times."""
    sizes = {"patch_size": 8, "embed_dim": 8, "depth": 3, "num_heads": 2, "img_size": size}
    preprocessing = {"input_size": [3, size, size], "interpolation": "bicubic", "crop_pct": 0.875}
    preprocessing |= {"mean": [0.5] * 3, "std": [0.5] * 3}
    config = {"architecture": "vit_tiny_patch16_224", "num_classes": 0, "model_args": sizes}
    files = {"config.json": json.dumps(config | {"pretrained_cfg": preprocessing}).encode()}
    random, shapes = np.random.default_rng(0), describe(hub.ModelFiles(files)).shapes()
    weights = {key: random.normal(0, 0.3, shape).astype(np.float32) for key, shape in shapes}
    return files | {"model.safetensors": save(weights)}


def write_mobilenet(folder, size=64):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in mobilenet_files(size).items():
        (folder / name).write_bytes(content)
    return folder
