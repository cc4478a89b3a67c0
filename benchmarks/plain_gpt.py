"""Trains a GPT preset on a text file in a plain loop, with the trainer's recipe.

    python benchmarks/plain_gpt.py loss shakespeare.txt
    python benchmarks/plain_gpt.py memory shakespeare.txt

loss     the validation loss after 200 steps, beside the trainer's; both are scored on the same windows
memory   over 1,000 steps whose length varies at random (the process's size needs Linux)
"""

import gc
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from memory import resident_bytes
from tables import markdown, parser, publish

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.backends.select import default_backend
from pytensor_wgpu.backends.webgpu.memory import Block
from pytensor_wgpu.training.presets import PRESETS, Preset

SCORED_BATCHES = 40


def loss_on(model: pw.nn.Module, tokens: np.ndarray, starts: np.ndarray, length: int) -> pw.Tensor:
    windows = pw.tensor(tokens[starts[:, None] + np.arange(length + 1)].astype("int64"))
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def new_model(preset: Preset, data: Any) -> pw.nn.Module:
    pw.manual_seed(0)
    (layer,) = preset.layers
    sizes = {name: value for name, value in layer.items() if name not in ("type", "name")}
    return pw.models.GPT(data.tokenizer.vocab_size, preset.data["context"], **sizes)


def training(model: pw.nn.Module, preset: Preset, data: Any, lengths: np.ndarray) -> Iterator[float]:
    """A step for each length. Gives each one's loss."""
    settings, tokens = preset.settings.replace(steps=len(lengths)), data.train.tokens
    groups = [
        {"params": [x for x in model.parameters() if x.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [x for x in model.parameters() if x.ndim <= 1], "weight_decay": 0},
    ]
    optimizer = pw.optim.AdamW(groups, lr=settings.lr, betas=(settings.momentum, settings.beta2))
    scheduler = pw.optim.lr_scheduler.LambdaLR(optimizer, lambda step: settings.lr_at(step) / settings.lr)
    random = np.random.default_rng(0)
    for length in lengths.tolist():
        starts = random.integers(len(tokens) - length, size=settings.batch_size)
        loss = loss_on(model, tokens, starts, length)
        optimizer.zero_grad()
        loss.backward()
        pw.nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
        optimizer.step()
        scheduler.step()
        yield loss.item()


@pw.no_grad()
def validation_loss(model: pw.nn.Module, preset: Preset, data: Any) -> float:
    tokens, context = data.validation.tokens, preset.data["context"]
    starts = np.linspace(0, len(tokens) - context - 1, SCORED_BATCHES * preset.settings.batch_size, dtype=int)
    batches = np.split(starts, SCORED_BATCHES)
    return float(np.mean([loss_on(model.eval(), tokens, each, context).item() for each in batches]))


def loss(preset: Preset, data: Any, steps: int | None) -> str:
    steps, began = steps or 200, time.perf_counter()
    model = new_model(preset, data)
    list(training(model, preset, data, np.full(steps, preset.data["context"])))
    middle = time.perf_counter()
    trainer = pw.Trainer(preset, data, steps=steps)
    reported = trainer.fit(progress=False)["val_loss"]
    seconds = middle - began, time.perf_counter() - middle
    ours, its = (f"{validation_loss(each, preset, data):.3f}" for each in (model, trainer.model))
    rows = [
        ["plain loop", ours, f"{seconds[0]:.0f}"],
        ["the trainer", f"{its} (it reports {reported:.3f})", f"{seconds[1]:.0f}, with its validations"],
    ]
    return markdown([f"{steps} steps of `{preset.name}`", "validation loss", "seconds"], rows)


def memory(preset: Preset, data: Any, steps: int | None) -> str:
    steps, context, rows = steps or 1000, preset.data["context"], []
    lengths = np.random.default_rng(0).integers(context // 8, context + 1, steps)
    for done, value in enumerate(training(new_model(preset, data), preset, data, lengths), 1):
        if done % max(steps // 5, 1) == 0:
            gc.collect()
            allocated = sum(each.nbytes for each in gc.get_objects() if isinstance(each, Block))
            sizes = (f"{each / 1e6:.1f}" for each in (pw.stats().live_bytes, allocated, resident_bytes()))
            rows.append([done, f"{value:.2f}", len(getattr(default_backend(), "plans", ())), *sizes])
    return markdown(["steps", "loss", "plans", "tensors (MB)", "all buffers (MB)", "process (MB)"], rows)


if __name__ == "__main__":
    measures = {"loss": loss, "memory": memory}
    arguments = parser(__doc__)
    arguments.add_argument("measure", choices=measures)
    arguments.add_argument("text", help="a text file")
    arguments.add_argument("--preset", default="gpt-small", choices=("gpt-tiny", "gpt-small"))
    arguments.add_argument("--steps", type=int)
    arguments.add_argument("--device", default="webgpu")
    options = arguments.parse_args()
    pw.set_device(options.device)
    chosen = PRESETS[options.preset]
    text = pw.data.load(options.text, **chosen.data)
    publish(measures[options.measure](chosen, text, options.steps), options.write)
