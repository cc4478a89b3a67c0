"""Each convolution's filters, and their feature maps for a chosen or drawn image."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from pytensor_wgpu import nn
from pytensor_wgpu.data import Dataset, Preprocessor
from pytensor_wgpu.data.images.datasets import ImagePreprocessor
from pytensor_wgpu.inspection import Inspector
from pytensor_wgpu.inspection.layers import MAX_LAYERS, Convolution, Features

from ..panels.results.try_it import Pad
from ..ui import Child, controls, h, pictures
from . import heatmaps
from .base import ProbeView, layer_name, section

OFFERED = 10  # images to choose from at a time


class ImageFeatures(NamedTuple):
    """`number` is that of a held-out image, or None for a drawing."""

    number: int | None
    image: np.ndarray
    features: Features


class FiltersView(ProbeView[ImageFeatures]):
    name, title = "filters", "Filters"
    help = "What each convolution looks for, and where it finds that in an image."
    first = chosen = channel = first_layer = 0
    _pad: Pad | None = None
    _thumbnails: tuple[Hashable, list[np.ndarray]] = (None, [])
    _preprocessor: Preprocessor | None = None

    def applies(self) -> bool:
        model, kinds = self.work.model, nn.Conv2d | nn.ConvTranspose2d
        return super().applies() and (model is None or any(isinstance(x, kinds) for x in model.modules()))

    def forget(self) -> None:
        super().forget()
        self.first_layer, self._thumbnails = 0, (None, [])

    def asked(self) -> Hashable:
        return self.chosen, self.first_layer, self._pad and self._pad.stamp()

    async def read(self, inspector: Inspector) -> ImageFeatures:
        data = inspector.trainer.data
        if self._pad is None or self._preprocessor is not data.preprocessor:
            self._pad, self._preprocessor, self.first, self.chosen = Pad(self.work), data.preprocessor, 0, 0
        drawn = self._pad.example()
        inputs = (
            data.validation.take(np.array([self.chosen]))[0]
            if drawn is None
            else data.preprocessor.encode(drawn)
        )
        return ImageFeatures(
            self.chosen if drawn is None else None,
            inputs[0],
            await inspector.features(inputs[0], self.first_layer),
        )

    def examples(self, inspector: Inspector, reading: ImageFeatures) -> str:
        if reading.number is None:
            return "your drawing"
        return f"held-out image {reading.number + 1:,} of {len(inspector.trainer.data.validation):,}"

    def step_of(self, reading: ImageFeatures) -> int:
        return reading.features.step

    def show(self, inspector: Inspector, reading: ImageFeatures) -> Child:
        data, (_, image, features) = inspector.trainer.data, reading
        assert isinstance(data.preprocessor, ImagePreprocessor) and self._pad is not None
        seen = pictures.image(
            pictures.shrunk(data.preprocessor.pixels(image), 112), "The image that the model sees"
        )
        verdict: Child = "Input"
        if features.outputs is not None and data.classes:
            best = int(features.outputs.argmax())
            verdict = [data.classes[best], h("span.aside", f" {features.outputs[best]:.0%}")]
        return [
            h(
                "div.sources",
                section(
                    "Choose",
                    self._offered(data, data.preprocessor),
                    note=controls.button(
                        "More",
                        self._turn,
                        "Other held-out images.",
                        kind="quiet.small",
                        aria_label="More images",
                    ),
                ),
                section("Or draw", self._pad.canvas()),
                section(
                    verdict, seen, help="The image at the model's own size, and what the model takes it for."
                ),
            ),
            len(features.paths) > MAX_LAYERS and self._layers(features.paths),
            map(self._convolution, features.convolutions),
        ]

    def _layers(self, paths: tuple[str, ...]) -> Child:
        count = len(paths)
        choices = {
            first: f"{first + 1} to {min(first + MAX_LAYERS, count)} of {count}, from {paths[first]}"
            for first in range(0, count, MAX_LAYERS)
        }
        help = "Early ones find edges and colours. Later ones find parts of things, on a coarser grid."
        return controls.select(
            "Convolutions", self.first_layer, partial(self.set, "first_layer"), help, choices
        )

    def _offered(self, data: Dataset, preprocessor: ImagePreprocessor) -> Child:
        assert self._pad is not None
        indices = (self.first + np.arange(min(OFFERED, len(data.validation)))) % len(data.validation)
        if self._thumbnails[0] != self.first:  # photos are slow to shrink
            images = preprocessor.pixels(data.validation.take(indices)[0])
            self._thumbnails = self.first, [pictures.shrunk(pixels, 64) for pixels in images]
        is_drawing = self._pad.example() is not None
        buttons = (
            h(
                "button",
                pictures.image(pixels, ""),
                type="button",
                aria_label=f"Image {index + 1}",
                aria_pressed=index == self.chosen and not is_drawing,
                on_click=partial(self._choose, index),
            )
            for index, pixels in zip(indices.tolist(), self._thumbnails[1], strict=True)
        )
        return h("div.offered", buttons)

    def _choose(self, index: int) -> None:
        assert self._pad is not None
        self.chosen = index
        self._pad.clear()

    def _turn(self) -> None:
        self.first += OFFERED

    def _convolution(self, layer: Convolution) -> Child:
        filters, channels = layer.filters, layer.filters.shape[1]
        channel, is_colour = min(self.channel, channels - 1), layer.shape[1] == 3 and layer.is_first
        strongest, brightest = map(heatmaps.full_strength, (filters, layer.maps.tiles))

        def pair(number: int) -> Child:
            label = f"{layer.path} filter {number + 1}"
            if is_colour:
                pixels = 127.5 * (
                    1 + np.nan_to_num(filters[number]).transpose(1, 2, 0) / max(strongest, 1e-12)
                )
                kernel = pictures.image(pixels.clip(0, 255).astype(np.uint8), label)
            else:
                kernel = pictures.heatmap(filters[number, channel], label=label, limit=strongest)
            return h(
                "div",
                kernel,
                pictures.heatmap(layer.maps.tiles[number], label=f"map of {label}", limit=brightest),
            )

        count, inputs = layer.shape[:2]
        note: list[Child] = [f"{count} filter{'s' * (count > 1)} of {' × '.join(map(str, layer.shape[1:]))}"]
        note += [f", the first {len(filters)}"] * (len(filters) < count)
        if channels > 1 and not is_colour:
            choices = {n: f"input {n + 1} of {inputs}" for n in range(channels)}
            help = "A filter has a slice for each channel of its input. Choose the one to show."
            note.append(
                controls.bare_select(
                    f"Slice of {layer.path}", channel, partial(self.set, "channel"), help, choices
                )
            )
        return section(
            layer_name(layer.path),
            h("div.features", map(pair, range(len(filters)))),
            note=note,
            help="Each filter, over its feature map. Orange is a match, and blue the opposite.",
        )
