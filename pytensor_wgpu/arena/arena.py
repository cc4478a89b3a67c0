"""`Arena`: trains one contender after another, and keeps the results."""

from __future__ import annotations

import dataclasses
import inspect
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.devices import Device, backend_for
from ..data import Dataset, Windows
from ..data.options import checked, suggestion
from ..errors import ArgumentError, DivergenceError, Error, LimitError, OutOfMemoryError
from ..models import Spec, SpecError
from ..tasks.networks import COSINE_DECAY
from ..training import Run, Settings, Trainer
from ..training.assembly import bound_spec, show_notes
from ..training.async_utils import blocking, off_loop
from ..training.recovery import Retries, gave_up, reopened
from ..training.reporting import examples_in_words
from ..training.settings import MAX_STEPS, setting
from .contenders import Contender, contender_named, model_around
from .results import Result, Scoreboard, plot
from .tasks import baselines, load_task

_VALIDATIONS = 8  # in a run, for its curve

OnUpdate = Callable[["Arena"], Any]

USUAL_LAYERS = (
    "TransformerEncoder",
    "RelativeSelfAttention",
    "GatedLinearAttention",
    "MultiMixAttention",
    "GRU",
)


@dataclass(frozen=True, kw_only=True)
class ArenaConfig:
    """The settings that all layers share, which may be given as text. Field metadata is as in `Settings`."""

    steps: int = setting(600, int, "Updates for each layer.", low=1, high=MAX_STEPS)
    batch_size: int = setting(32, int, "Examples in each update.", low=2, high=2**16)
    lr: float = setting(3e-3, float, "The learning rate, at its peak.", low=0, high=10**6)
    width: int = setting(32, int, "Features of a token.", low=2, high=2**12)
    depth: int = setting(2, int, "Blocks in a model, each with one such layer.", low=1, high=32)
    seed: int = setting(
        0, int, "Decides the data, and the first run's weights and batches.", low=0, high=2**31
    )
    repeats: int = setting(1, int, "Runs of each layer, with one seed after another.", low=1, high=100)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = checked(field.name, getattr(self, field.name), field.metadata)
            object.__setattr__(self, field.name, value)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def replace(self, /, **changes: Any) -> ArenaConfig:
        for name in changes.keys() - self.to_dict().keys():
            raise ArgumentError(f"the arena has no setting {name!r}. {suggestion(name, self.to_dict())}")
        return dataclasses.replace(self, **changes)

    def settings(self, repeat: int, weight_decay: float) -> Settings:
        """The trainer's settings for one run. It validates on all held-out data, as the baselines do."""
        return Settings(
            steps=self.steps,
            batch_size=self.batch_size,
            seed=self.seed + repeat,
            order="random",
            lr=self.lr,
            beta2=0.99,
            weight_decay=weight_decay,
            clip=1,
            warmup=self.steps // 20,
            validate_every=max(self.steps // _VALIDATIONS, 25),
            val_batches=MAX_STEPS,
            **COSINE_DECAY,
        )


class Arena:
    """Puts each layer in the same small model, and trains all with the same data, batches and settings.

    Args:
        layers: names from `contenders()`, with any arguments, as in "TransformerEncoder(heads=4)".
        task: a name from `TASKS`, or a series: a path, uploads or a data set.
        options: for `data.load`, such as the target column or the horizon.
        device: by default, the default device.
        **plan: any field of `ArenaConfig`.
    """

    def __init__(
        self,
        layers: Sequence[str] = USUAL_LAYERS,
        task: Any = "reverse",
        *,
        options: dict[str, Any] | None = None,
        device: str | None = None,
        **plan: Any,
    ) -> None:
        self.plan, self._device = ArenaConfig().replace(**plan), device
        layers = [layers] if isinstance(layers, str) else layers
        named = {each.name: each for each in map(contender_named, layers)}
        if not named:
            raise ArgumentError("the arena needs at least one layer")
        self.data: Dataset = load_task(task, self.plan.seed, **(options or {}))
        if self.data is not task:
            show_notes(self.data)
        self.specs = {name: self._spec_for(each) for name, each in named.items()}
        self.results = [*map(Result, named), *baselines(self.data)]
        self.running: Result | None = None
        self._trainer: Trainer | None = None
        self._checkpoint: Run | None = None  # of the run whose GPU was lost
        self._retries = Retries()
        self._times: dict[str, list[float]] = {name: [] for name in named}
        self._ran_on: dict[str, Any] = {"device": None, "adapter": None}
        self._pause_wanted = self._is_busy = False

    def _spec_for(self, contender: Contender) -> Spec:
        try:
            layers = model_around(contender, self.data, self.plan.width, self.plan.depth)
            spec = bound_spec(layers, self.data)
            spec.summary()
        except SpecError as error:
            raise ArgumentError(
                f"{contender.name} cannot enter, where a layer must keep the shape "
                f"(batch, tokens, {self.plan.width}): {error.problem}"
            ) from error
        return spec

    # Running

    def run(self, on_update: OnUpdate | None = None) -> Scoreboard:
        """`run_async` for scripts and notebooks."""
        return blocking(self.run_async(on_update), on_interrupt=self.pause)

    async def run_async(self, on_update: OnUpdate | None = None) -> Scoreboard:
        """Trains until all is done or until `pause`, after which another call goes on.

        Every layer has its first seed before any has its second. One that diverges or does not fit in memory
        gets a `problem`, and the others go on. After a lost GPU, a run goes on from its last checkpoint.
        `on_update(arena)`, which may be a coroutine, is called whenever there is progress.
        """
        if self._is_busy:
            raise ArgumentError("this arena is running already; pause it and await that call first")
        self._is_busy, self._pause_wanted = True, False
        try:
            while not self._pause_wanted and (waiting := self._waiting()):
                self.running = min(waiting, key=lambda each: len(each.scores))
                if lost := await self._attempt(self.running, on_update):
                    self._device = await reopened(lost)
                await self._notify(on_update)
        finally:
            self._is_busy, self.running = False, None
        return self.scoreboard

    def pause(self) -> None:
        """Stops after the steps in flight. Any thread may call this."""
        self._pause_wanted = True
        if trainer := self._trainer:
            trainer.pause()

    def _waiting(self) -> list[Result]:
        entered = [each for each in self.results if not (each.is_baseline or each.problem)]
        return [each for each in entered if len(each.scores) < self.plan.repeats]

    async def _notify(self, on_update: OnUpdate | None) -> None:
        if on_update and inspect.isawaitable(outcome := on_update(self)):
            await outcome

    async def _attempt(self, result: Result, on_update: OnUpdate | None) -> Device | None:
        """Trains until the end, a pause or a problem. Gives the device, if it was lost."""
        device = self._trainer.device if self._trainer else Device(backend_for(self._device))
        try:
            await self._train(result, on_update)
        except Error as error:
            if device.is_lost:
                self._after_loss(result, error)
                return device
            if not isinstance(error, DivergenceError | OutOfMemoryError | LimitError):
                raise
            result.problem, self._trainer, self._checkpoint = str(error), None, None
        return None

    def _after_loss(self, result: Result, error: Error) -> None:
        self._checkpoint = (self._trainer and self._trainer.checkpoint) or self._checkpoint
        self._trainer, step = None, self._checkpoint.step if self._checkpoint else 0
        if self._retries.allow((result.name, len(result.scores), step)):
            print(f"The GPU was lost. {result.name} goes on from step {step:,}.", file=sys.stderr)
        else:
            result.problem, self._checkpoint = str(gave_up(error)), None

    def _new_trainer(self, result: Result) -> Trainer:
        if self._checkpoint:
            return Trainer.resume(self._checkpoint, self.data, device=self._device)
        settings = self.plan.settings(len(result.scores), weight_decay=1.0 if self._is_series else 0.01)
        return Trainer(self.specs[result.name], self.data, device=self._device, **settings.to_dict())

    async def _train(self, result: Result, on_update: OnUpdate | None) -> None:
        trainer = self._trainer = self._trainer or await off_loop(self._new_trainer, result)
        score = "loss" if self._is_series else "accuracy"

        async def update(_: Trainer) -> None:
            result.curve = [(each["step"], each[score]) for each in trainer.validations]
            if self._pause_wanted:
                trainer.pause()
            await self._notify(on_update)

        report = trainer.report()
        result.parameters, self._ran_on = report["parameters"], {key: report[key] for key in self._ran_on}
        report = await trainer.fit_async(on_update=update)
        if report.get("last_val_step") == self.plan.steps:
            result.scores.append(report[f"last_val_{score}"])
            self._times[result.name].append(report["ms_per_step"])
            result.ms_per_step = statistics.median(self._times[result.name])
            result.peak_bytes = max(result.peak_bytes or 0, report["peak_bytes"])
            self._trainer = self._checkpoint = None

    # Results

    @property
    def _is_series(self) -> bool:
        return isinstance(self.data.train, Windows)

    @property
    def progress(self) -> float:
        """The share of all the steps that is done."""
        steps_left = sum(self.plan.repeats - len(each.scores) for each in self._waiting()) * self.plan.steps
        trainer, total = self._trainer, len(self.specs) * self.plan.repeats * self.plan.steps
        return 1 - (steps_left - (trainer.step if trainer else 0)) / total

    @property
    def is_done(self) -> bool:
        return not self._waiting()

    @property
    def scoreboard(self) -> Scoreboard:
        plan, (device, adapter) = self.plan, self._ran_on.values()
        parts = [self.data.name, f"{plan.steps:,} steps of {plan.batch_size}"]
        parts += [f"width {plan.width}, depth {plan.depth}", f"{plan.repeats} seed{'s' * (plan.repeats > 1)}"]
        parts += [f"scored on {examples_in_words({'examples': len(self.data.validation)})}"]
        parts += [f"WebGPU ({adapter})" if device == "webgpu" else "CPU"] * bool(device)
        return Scoreboard(" · ".join(parts), self._is_series, self.results)

    def plot(self) -> str:
        """The scoreboard as bars, in SVG."""
        return plot(self.scoreboard)

    def report(self) -> dict[str, Any]:
        """All of it, as JSON, with the best result first."""
        board = self.scoreboard
        results = [
            {"quality": x.quality, "spread": x.spread, **dataclasses.asdict(x)} for x in board.ranking()
        ]
        about = {"data": self.data.name, "measure": board.measures[0].label, "plan": self.plan.to_dict()}
        outcome = {"results": results, "warnings": self.data.warnings}
        return {**about, "examples": len(self.data.validation), **self._ran_on, **outcome}
