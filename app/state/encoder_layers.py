"""The layers inside an encoder, with their shapes and sizes. No weights are made."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import lru_cache

from pytensor_wgpu import zeros
from pytensor_wgpu.core.devices import inside, new_scope
from pytensor_wgpu.ir.dtypes import float32, int32
from pytensor_wgpu.models import Encoder, registered_layers, summary
from pytensor_wgpu.models.overview import NodeSummary
from pytensor_wgpu.nn.init import skip_init

from .design import Layer, info_of


@dataclass(frozen=True)
class EncoderLayers:
    """Paths start inside the encoder. `inside` has the rows directly under each path, or ""."""

    inside: dict[str, list[NodeSummary]]
    blocks: list[str]
    weights: list[str]

    def frozen_weights(self, unfreeze: int | str) -> list[str]:
        """The keys that come before the first block that learns."""
        if not unfreeze:
            return self.weights
        if isinstance(unfreeze, str) or not self.blocks:
            return []
        first = self.blocks[-min(unfreeze, len(self.blocks))] + "."
        return self.weights[: next((at for at, x in enumerate(self.weights) if x.startswith(first)), 0)]


def is_encoder(layer: Layer) -> bool:
    info = info_of(layer)
    return info is not None and issubclass(info.layer, Encoder)


def layers_of(layer: Layer, shape: tuple[int, ...]) -> EncoderLayers:
    """`shape` is that of one example: a picture's, or the count of a text's tokens."""
    info = info_of(layer)
    assert info is not None
    arguments = {name: layer[name] for name in info.arguments if name in layer}
    return _layers(info.name, json.dumps(arguments), tuple(shape))


@lru_cache(16)
def _layers(kind: str, arguments: str, shape: tuple[int, ...]) -> EncoderLayers:
    with inside(new_scope("meta")), skip_init():
        encoder = registered_layers()[kind].layer(**json.loads(arguments)).eval()
        assert isinstance(encoder, Encoder)
        rows = summary(encoder, zeros(1, *shape, dtype=float32 if len(shape) > 1 else int32)).nodes
    found: dict[str, list[NodeSummary]] = {"": []}
    for row in (each for each in rows if each.shape and each.type != "Identity"):
        parent = max((path for path in found if row.name.startswith(f"{path}.")), key=len, default="")
        found[parent].append(row)
        found[row.name] = []
    paths = {module: path for path, module in encoder.named_modules()}
    return EncoderLayers(found, [paths[each] for each in encoder.block_list()], list(encoder.state_dict()))
