"""Train, pause, step and reset; and what happens when a run diverges or its device is lost."""

from __future__ import annotations

import asyncio
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

from pytensor_wgpu import Error
from pytensor_wgpu.errors import ArgumentError, DivergenceError
from pytensor_wgpu.training import Predictor, Run, Trainer
from pytensor_wgpu.training.flight import LONGEST_BURST
from pytensor_wgpu.training.settings import ADJUSTABLE, MOST_STEPS
from pytensor_wgpu.training.waiting import off_loop

from ..ui import words
from .attempt import Attempt, Earlier
from .notices import Notice

if TYPE_CHECKING:
    from .workspace import Workspace

WATCHABLE = 300  # steps a second: on the plane, a run would otherwise be over in a blink
WATCHABLE_BURST = WATCHABLE // 20  # steps, so that each frame has news
MOST_EARLIER = 6
PRECIOUS = 60  # seconds of training, from which a run does not end without a word
MOST_LOSSES = 3  # of the device in a row, with no step between


class Training:
    """
    Attributes:
        is_running: from the click on Train until the click on Pause, or the end.
        number: of the current run, counted from 1.
        predicting: to be held while the predictor is in use, since it has one set of weights and one cache.
    """

    def __init__(self, work: Workspace) -> None:
        self._work = work
        self.attempt = Attempt()
        self.earlier: list[Earlier] = []
        self.number = 1
        self.starts = 0  # clicks on Train
        self.is_running = False
        self.is_slowed = True
        self.steps_per_second: float | None = None
        self.predicting = asyncio.Lock()
        self._fitting = asyncio.Lock()
        self._is_waiting = False  # for data or a model, after a click on Train
        self._turn = 0  # each Train and Pause takes the next, so that an overtaken one can tell
        self._notice: Notice | None = None
        self._news: list[tuple[float, int]] = []  # when it came, and of which step

    @property
    def step(self) -> int:
        return self.attempt.step

    @property
    def run(self) -> Run | None:
        return self.attempt.run

    @property
    def is_at_rest(self) -> bool:
        """Paused, with the last steps heard of and a checkpoint taken."""
        return not self.is_running and not self._fitting.locked()

    @property
    def has_stopped_early(self) -> bool:
        return bool(self.attempt.report.get("stopped_early"))

    @property
    def has_lost_device(self) -> bool:
        return self.attempt.trainer is not None and self.attempt.trainer.device._backend.is_lost

    @property
    def can_be_slowed(self) -> bool:
        data = self._work.data
        return data is not None and data.kind == "points" and data.task != "generation"

    async def prepare(self) -> Trainer:
        """The trainer, which is made if there is none."""
        work = self._work
        async with work.lock:
            while self.attempt.trainer is None or self.has_lost_device:
                if self.has_lost_device:
                    self.rehouse()
                attempt = self.attempt
                await work.open_device()
                await work.review_design()
                if attempt is self.attempt:
                    attempt.trainer = await off_loop(self._maker(attempt.saved))
                    self.adjust()  # in case they changed meanwhile
                    work.touch("model")
            return self.attempt.trainer

    def _maker(self, saved: Run | None) -> partial[Trainer]:
        work = self._work
        if work.data is None:
            raise ArgumentError(work.lack_of_data)
        if saved is not None:
            return partial(Trainer.resume, saved, work.data, device=work.device)
        if mistake := work.review.mistake:
            place = f"layer {mistake.path!r}: " if mistake.path else ""
            raise ArgumentError(f"{place}{mistake.problem.rstrip('.')}. {mistake.fix}")
        if work.spec is None:
            raise ArgumentError("the model has no layers yet; add some")
        init = self.attempt.inherited or work.start
        return partial(
            Trainer, work.spec, work.data, init=init, device=work.device, **work.settings.to_dict()
        )

    def adjust(self) -> None:
        trainer, wanted = (
            self.attempt.trainer,
            {name: getattr(self._work.settings, name) for name in ADJUSTABLE},
        )
        if trainer and trainer.settings != trainer.settings.replace(**wanted):  # or an early stop is undone
            trainer.adjust(**wanted)

    async def train(self, steps: int | None = None) -> None:
        """Returns at the planned end, after `steps` more, or on a pause. A finished run is made longer."""
        if self.is_running:
            return
        self._turn, self.starts = self._turn + 1, self.starts + 1
        turn, self.is_running, self._is_waiting = self._turn, True, True
        self._work.dismiss(self._notice)
        self._work.stop_following()
        self._work.changed()
        try:
            async with self._fitting:
                await self._train(turn, steps)
        except DivergenceError as error:
            self._explain(error)
        finally:
            if turn == self._turn:
                self.is_running = self._is_waiting = False
            self.steps_per_second = None
            self._work.touch("pause")

    async def _train(self, turn: int, steps: int | None) -> None:
        work, losses = self._work, 0
        while turn == self._turn:
            while work.is_receiving:
                await asyncio.sleep(0.05)
            trainer = await self.prepare()
            if turn != self._turn:
                return
            self._is_waiting = False
            if (planned := work.settings.steps) and trainer.step >= planned:
                work.change_settings(steps=min(trainer.step + (steps or planned), MOST_STEPS))
            elif self.has_stopped_early and not steps:  # the click asks for the planned length
                work.change_settings(steps=planned)
                trainer.adjust(steps=planned)
            attempt, first, self._news = self.attempt, trainer.step, [(perf_counter(), trainer.step)]
            self._size_bursts(trainer)
            try:
                await trainer.fit_async(steps and first + steps, on_update=partial(self._hear, turn))
                return
            except Error:
                losses = losses + 1 if trainer.step == first else 1
                if attempt is not self.attempt and turn != self._turn:
                    return
                if not trainer.device._backend.is_lost or losses > MOST_LOSSES:
                    raise
                if attempt is self.attempt:  # or a view has noticed first
                    self.rehouse()
                work.notify(
                    f"The GPU was lost. Training goes on from the snapshot of step {self.step}.", "warning"
                )
            finally:
                if attempt.ended:  # in mid-step, so its last checkpoint has come only now
                    attempt.ended.run = attempt.run

    @property
    def _is_watched(self) -> bool:
        return self.is_slowed and self.can_be_slowed

    def _size_bursts(self, trainer: Trainer) -> None:
        trainer._loop.longest_burst = WATCHABLE_BURST if self._is_watched else LONGEST_BURST

    async def _hear(self, turn: int, trainer: Trainer) -> None:
        if turn != self._turn:
            self._work.changed()  # the last steps show before their checkpoint is taken
            return trainer.pause()
        (then, before), (last, latest) = self._news[0], self._news[-1]
        self._work.emit("step")
        if trainer.step == latest:
            return None
        self._size_bursts(trainer)
        if self._is_watched:
            due = last + (trainer.step - latest) / WATCHABLE
            while turn == self._turn and (wait := due - perf_counter()) > 0:
                await asyncio.sleep(min(wait, 0.05))
        now = perf_counter()
        self.steps_per_second = (trainer.step - before) / (now - then)
        self._news = [*(each for each in self._news if each[0] > now - 3), (now, trainer.step)]
        return None

    def _explain(self, error: DivergenceError) -> None:
        work = self._work
        rate = float(f"{min(work.settings.lr / 10, 0.03):.2g}")

        async def go_on() -> None:
            work.change_settings(lr=rate)
            await self.train()

        actions = {f"Go on from step {self.step} at rate {rate:g}": go_on}
        self._notice = work.notify(words.sentence(error), "error", actions)

    def pause(self) -> None:
        self._turn += 1
        self.is_running = self._is_waiting = False
        if self.attempt.trainer:
            self.attempt.trainer.pause()

    async def rest(self) -> None:
        """Pauses, and waits for the checkpoint."""
        self.pause()
        async with self._fitting:
            pass

    def reset(self) -> None:
        self.pause()
        self.set_aside()
        self._work.settle("model")

    def set_aside(self, saved: Run | None = None) -> None:
        """Ends the run, which stays for comparison if it took a step. Call this before its recipe changes."""
        if not self._is_waiting:  # that click was meant for what comes next
            self.pause()
        self._work.dismiss(self._notice)
        self._work.stop_following()
        if self.step:
            ended = self.attempt.ended = Earlier(
                self.number, self._work.recipe, self.step, self.attempt.curves()
            )
            ended.run = self.run
            for each in self.earlier:
                each.lighten()
            if self.attempt.report["seconds"] > PRECIOUS:
                back = {"Go back to it": partial(self.go_back, ended)}
                self._notice = self._work.notify(f"Run {self.number} has ended, and is kept.", "info", back)
            self.earlier, self.number = [*self.earlier, ended][-MOST_EARLIER:], self.number + 1
        self.attempt = Attempt(saved)

    async def go_back(self, earlier: Earlier) -> None:
        await self._work.apply(earlier.recipe, run=earlier.run)

    def hand_on(self) -> None:
        """As `set_aside`, but the next run starts from this one's weights: that is what freezing is for."""
        trained = self.run if self.step else None
        inherited = trained or self.attempt.inherited
        self.set_aside()
        self.attempt.inherited = inherited
        if trained:
            self._work.notify(f"The new run starts from {trained.weights_in_words()}. Reset drops them.")

    def rehouse(self) -> None:
        """Lets go of the device. The run goes on from its last checkpoint, on whichever comes next."""
        self.attempt = Attempt(self.run, inherited=self.attempt.inherited)

    async def predictor(self, weights: str = "last") -> Predictor:
        """With the "last" or the "best" weights of the last checkpoint, apart from those in training."""
        attempt, work = self.attempt, self._work
        if (run := attempt.run or work.start) is None:
            raise ArgumentError("there are no trained weights yet; train first")
        await work.open_device()
        predictor, weights = attempt.predictor, "best" if run is work.start else weights
        if predictor is None or next(iter(predictor.model.parameters())).device._backend.is_lost:
            predictor = attempt.predictor = await off_loop(
                lambda: Predictor(run, device=work.device, weights=weights)
            )
        elif predictor.run is not run or predictor.weights != weights:
            await off_loop(lambda: predictor.model.load_state_dict(run.merged_weights(weights)))
            predictor.run, predictor.weights = run, weights
        return predictor
