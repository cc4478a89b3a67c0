"""Steps through one example: forward layer by layer, the loss, backward, and the update."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from pytensor_wgpu.data import IGNORE, Dataset
from pytensor_wgpu.data.images.datasets import ImagePreprocessor
from pytensor_wgpu.inspection import Inspector
from pytensor_wgpu.inspection.walk import Glimpse, Walk

from ..ui import Child, controls, h, pictures, words
from . import maps, plots
from .labels import layer_name, token_text
from .layer import introduction
from .probing import Probing, section

PHASES = {
    "Forward": "Each layer turns what it gets into what it passes on.",
    "Loss": "One number says how wrong the answer is.",
    "Backward": "From the loss back to the input: how much would each number change the loss?",
    "Update": "The optimizer moves each weight against its gradient. This is only a preview.",
}


class Stop(NamedTuple):
    phase: str
    stage: int = 0


def stops_of(walk: Walk) -> list[Stop]:
    numbered = list(enumerate(walk.stages))
    return [
        *(Stop("Forward", n) for n, _ in numbered),
        Stop("Loss"),
        *(Stop("Backward", n) for n, stage in reversed(numbered) if stage.output_gradient),
        *(Stop("Update", n) for n, stage in numbered if stage.change),
    ]


class StepView(Probing[tuple[int, int, Walk]]):
    name, title = "step", "Walk-through"
    help = "Follow one training example forward, into the loss, backward, and into the update."
    example = place = 0

    def forget(self) -> None:
        super().forget()
        self.example = self.place = 0

    def asked(self) -> Hashable:
        return self.example

    def stamp(self) -> Hashable:
        return self.work.revision, self.asked()  # it holds still while the visitor steps through it

    async def read(self, inspector: Inspector) -> tuple[int, int, Walk]:
        example = self.example
        return example, inspector.trainer.step, await inspector.walk(example)

    def show(self, inspector: Inspector, reading: tuple[int, int, Walk]) -> Child:
        (example, step, walk), data = reading, inspector.trainer.data
        stops = stops_of(walk)
        place = min(self.place, len(stops) - 1)
        stop, go = stops[place], partial(self.set, "place")
        starts = {
            phase: stops.index(first)
            for phase in PHASES
            if (first := next((x for x in stops if x.phase == phase), None))
        }
        pips = (
            h("i", classes={"passed": n < place, "here": n == place, "first": n in starts.values()})
            for n in range(len(stops))
        )
        following = (example + len(data.train) // 7 + 1) % len(data.train)
        return [
            h(
                "div.choosers",
                controls.segments("Phase", stop.phase, lambda phase: go(starts[phase]), PHASES, list(starts)),
                h("span.spacer"),
                controls.button(
                    "Back", partial(go, place - 1), "The stage before.", kind="small", disabled=not place
                ),
                controls.button(
                    "Next",
                    partial(go, place + 1),
                    "The next stage.",
                    kind="small.primary",
                    disabled=place == len(stops) - 1,
                ),
            ),
            h("div.pips", pips, role="img", aria_label=f"stage {place + 1} of {len(stops)}"),
            h("p.aside", PHASES[stop.phase]),
            _loss(walk, data) if stop.phase == "Loss" else _stage(walk, stop),
            section(
                f"Example {example + 1:,}",
                h(
                    "div.example",
                    _example(data, example),
                    h("span.spacer"),
                    controls.button(
                        "Another",
                        partial(self.set, "example", following),
                        "Follow another training example.",
                        kind="small",
                        icon="shuffle",
                    ),
                ),
                note=f"with the weights of step {step:,}",
            ),
        ]


def _stage(walk: Walk, stop: Stop) -> Child:
    stage = walk.stages[stop.stage]
    before, weight = (
        walk.stages[stop.stage - 1].output if stop.stage else walk.input,
        str(stage.parameter).capitalize(),
    )
    earlier = f"From {layer_name(walk.stages[stop.stage - 1].about.path)}" if stop.stage else "Input"
    panels = {
        "Forward": [(earlier, before), (weight, stage.weight), ("Output", stage.output)],
        "Backward": [
            ("∂ loss / ∂ output", stage.output_gradient),
            (f"∂ loss / ∂ {stage.parameter}", stage.weight_gradient),
        ],
        "Update": [(weight, stage.weight), ("Gradient", stage.weight_gradient), ("Change", stage.change)],
    }[stop.phase]
    shown = [_glimpse(title, glimpse) for title, glimpse in panels if glimpse]
    outcome = stop.phase == "Update" and h(
        "p.preview",
        "With every layer updated, this example's loss would go from ",
        h("strong", words.number(float(walk.loss))),
        " to ",
        h("strong", words.number(float(walk.loss_after))),
        ".",
    )
    return [
        h("h3.stage-name", layer_name(stage.about.path), h("span.aside", stage.about.type)),
        stop.phase != "Update" and introduction(stage.about, ""),
        h("div.relay", shown),
        outcome,
    ]


def _glimpse(title: str, glimpse: Glimpse) -> Child:
    values = glimpse.picture.tiles
    is_few = values.size <= 4 and glimpse.picture.block == (1, 1)
    facts = "  ".join(map(plots.short, values.ravel())) if is_few else f"size {plots.short(glimpse.size)}"
    return section(
        title,
        maps.tiles(glimpse.picture, title),
        h("p.numbers", f"{words.shape(glimpse.shape)} · {facts}"),
        help="Orange is above zero, and blue below. The size is the root mean square.",
    )


def _loss(walk: Walk, data: Dataset) -> Child:
    answer, loss = walk.answer, words.number(float(walk.loss))
    if answer is None:
        return h("pre.formula", f"loss = {loss}")
    if (plain := words.number(float(walk.plain_loss))) != loss:
        loss = f"{plain}\nwith label smoothing or auxiliary losses: {loss}"
    if answer.labels is None:
        pairs = zip(answer.values, answer.targets, strict=True)
        rows = (
            [plots.short(value), plots.short(target), plots.short(value - target)] for value, target in pairs
        )
        table = controls.table(["Output", "Target", "Error"], rows, "Outputs and targets")
        return [
            h("pre.formula", f"loss = mean((output - target)²) = {loss}"),
            section("In scaled units", table),
        ]
    target, odds = int(answer.targets[0]), float(answer.target_probability[0])
    ranked = dict(zip(answer.labels.tolist(), answer.values.tolist(), strict=True)) | {target: odds}
    bars = (
        h(
            "div.chance",
            h("span.token", _label(data, label)),
            plots.bar(share, f"var(--c{2 if label == target else 7})"),
            h("span.figure", f"{share:.1%}"),
            h("span.aside", "target" * (label == target)),
        )
        for label, share in ranked.items()
    )
    many = len(data.output_shape) > 1
    formula = (
        f"loss = mean(-log p(target)) = {loss}"
        if many
        else f"loss = -log p(target) = -log {odds:.3f} = {loss}"
    )
    return [
        h("pre.formula", formula),
        section("Probabilities", h("div.chances", bars), note=many and "at the last position"),
    ]


def _label(data: Dataset, label: int) -> str:
    return token_text(data.tokenizer, label) if data.tokenizer else (data.classes or [])[label]


def _example(data: Dataset, example: int) -> Child:
    inputs, targets = (each[0] for each in data.train.take(np.array([example])))
    if data.tokenizer:
        used = np.flatnonzero(targets != IGNORE).max(initial=0) + 1
        return h("code", data.tokenizer.decode(inputs[:used])[-120:])
    label = (
        h("span", "class ", h("strong", data.classes[int(targets)]))
        if data.classes and not targets.ndim
        else None
    )
    if isinstance(data.preprocessor, ImagePreprocessor):
        return [pictures.image(data.preprocessor.pixels(inputs), "the example"), label]
    return [h("code", ", ".join(map(plots.short, inputs.ravel()[:5])) + " …" * (inputs.size > 5)), label]
