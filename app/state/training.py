"""Train, pause, step and reset; and what happens when a run's device is lost."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

from pytensor_wgpu import Error
from pytensor_wgpu.errors import ArgumentError, DivergenceError
from pytensor_wgpu.training import Predictor, Run, Trainer
from pytensor_wgpu.training.async_utils import off_loop
from pytensor_wgpu.training.pacing import MAX_BURST_STEPS
from pytensor_wgpu.training.recovery import Retries
from pytensor_wgpu.training.settings import ADJUSTABLE, AUTO, MAX_STEPS
from pytensor_wgpu.training.trainer import OnUpdate

from .entry import Entry, Scores
from .notices import Notice
from .provenance import predictor_of
from .rate_guard import RateGuard
from .recipe import has_boundary
from .run_state import RunState

if TYPE_CHECKING:
    from .workspace import Workspace

SLOWED_SPEED = 300  # steps a second: on the plane, a run would otherwise be over in a blink
SLOWED_BURST = SLOWED_SPEED // 20  # steps, so that each frame has new steps
MAX_EARLIER = 6
LONG_RUN = 60  # seconds of training, from which a run gets a notice when it ends


class Training:
    """
    Attributes:
        is_running: from the click on Train until the click on Pause, or the end.
        is_scoring: while the step that it paused at is validated.
        number: of the current run, counted from 1.
        predicting: to be held while the predictor is in use, since it has one set of weights and one cache.
        before_start: what each click on Train waits for first.
    """

    def __init__(self, work: Workspace) -> None:
        self._work = work
        self.current = RunState()
        self.earlier: list[Entry] = []
        self.number = 1
        self.starts = 0  # clicks on Train
        self.is_running = False
        self.is_slowed = True
        self.steps_per_second: float | None = None
        self.predicting = asyncio.Lock()
        self.before_start: list[Callable[[], Awaitable[None]]] = []
        self._fitting = asyncio.Lock()
        self._is_waiting = False  # for data or a model, after a click on Train
        self.is_scoring = False
        self._guard = RateGuard(work)
        self._loss_notice: Notice | None = None
        self._turn = 0  # each Train and Pause takes the next, so that a superseded call can tell
        self._updates: list[tuple[float, int]] = []  # times and steps, for the speed

    @property
    def step(self) -> int:
        return self.current.step

    @property
    def run(self) -> Run | None:
        return self.current.run

    @property
    def is_idle(self) -> bool:
        """Paused. The model, its checkpoint and its scores are then all of one step."""
        return not self.is_running and not self._fitting.locked()

    @property
    def is_warm(self) -> bool:
        """Whether the run starts from trained or pretrained weights, not from the seed."""
        was = self.run and (self.run.state or {}).get("is_pretrained")
        return bool(was or self.current.inherited or self._work.start)

    @property
    def has_stopped_early(self) -> bool:
        return bool(self.current.report.get("stopped_early"))

    @property
    def has_learnt_all(self) -> bool:
        """A run on a few conversations holds none out, and stops once it knows their replies."""
        report = self.current.report
        return self.has_stopped_early and report.get("held_out") == 0 and report.get("val_exact_match") == 1

    @property
    def has_lost_device(self) -> bool:
        return self.current.trainer is not None and self.current.trainer.device.is_lost

    @property
    def can_be_slowed(self) -> bool:
        return self._work.data is not None and has_boundary(self._work.data)

    async def prepare(self) -> Trainer:
        """The trainer, which is made if there is none."""
        work = self._work
        async with work.lock:
            while self.current.trainer is None or self.has_lost_device:
                if self.has_lost_device:
                    self.release_device()
                state = self.current
                await work.open_device()
                await work.review_design()
                if work.data and work.design.encoder_path and not (state.saved or state.inherited):
                    await work.encoders.provide(work.data)
                if work.data and (source := state.saved or state.inherited or work.start):
                    await work.bases.load(source.with_weights(work.settings.weights))
                if state is self.current:
                    state.trainer = await off_loop(self._trainer_factory(state.saved))
                    self.adjust()  # in case they changed meanwhile
                    work.touch("model")
            return self.current.trainer

    async def live_trainer(self) -> Trainer:
        """As `prepare`, but without waiting for the workspace's lock if there is a usable trainer."""
        return (None if self.has_lost_device else self.current.trainer) or await self.prepare()

    def _trainer_factory(self, saved: Run | None) -> partial[Trainer]:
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
        init = self.current.inherited or work.start
        settings = work.settings if init else work.settings.replace(weights=None, hold_base=AUTO)
        return partial(Trainer, work.spec, work.data, init=init, device=work.device, **settings.to_dict())

    def adjust(self) -> None:
        if (trainer := self.current.trainer) is None:
            return
        wanted = {name: getattr(self._work.settings, name) for name in ADJUSTABLE}
        wanted |= self._work.recipe.phase_at(trainer.step)[1]
        if trainer.settings != trainer.settings.replace(**wanted):  # or an early stop is undone
            trainer.adjust(**wanted)

    async def train(self, steps: int | None = None) -> None:
        """Returns at the planned end, after `steps` more, or on a pause. A finished run is made longer."""
        if self.is_running:
            return
        self._turn, self.starts = self._turn + 1, self.starts + 1
        turn, self.is_running, self._is_waiting = self._turn, True, True
        self._work.stop_following()
        self._work.changed()
        try:
            async with self._fitting:
                await self._train(turn, steps)
                if turn == self._turn:
                    self.is_running = self._is_waiting = False
                await self._validate_paused()
        finally:
            if turn == self._turn:
                self.is_running = self._is_waiting = False
            self.steps_per_second = None
            self._work.touch("pause")

    async def _train(self, turn: int, steps: int | None) -> None:
        work, retries, until, is_first = self._work, Retries(), None, True
        for update in self.before_start:
            await update()
        while turn == self._turn:
            while work.is_receiving:
                await asyncio.sleep(0.05)
            try:
                trainer = await self.prepare()
            except Error as error:
                if not (work.device and work.device.is_lost):
                    raise
                self._after_loss(error, retries)
                continue
            if turn != self._turn:
                return
            if is_first:
                self._is_waiting, is_first, until = False, False, steps and trainer.step + steps
                self._lengthen(trainer, steps)
            state, first, self._updates = self.current, trainer.step, [(perf_counter(), trainer.step)]
            phase_end, state.taken_back = work.recipe.phase_at(first)[0], None
            trainer.controls.is_stepping = steps == 1
            self._guard.watch(trainer)
            self._size_bursts(trainer)
            try:
                stop = min(filter(None, [until, phase_end]), default=None)
                if (
                    not await self._fit(state, stop, partial(self._on_update, turn))
                    or trainer.step != phase_end
                ):
                    return
                self.adjust()
                work.changed()
                if trainer.step in (until, work.settings.steps):
                    return
            except Error as error:
                if state is not self.current and turn != self._turn:
                    return
                if not trainer.device.is_lost:
                    raise
                if state is self.current:  # or a view has noticed first
                    self.release_device()
                self._after_loss(error, retries)
            del trainer, state  # a lost one must give back its memory

    def _after_loss(self, error: Error, retries: Retries) -> None:
        work, step = self._work, self.run.step if self.run else 0
        if not retries.allow(step):
            if isinstance(error, MemoryError):  # the CPU would only fill the host's
                raise error
            work.move_to_cpu("The GPU was lost again and again")
            self.release_device()
        text = f"The GPU was lost. Training goes on from the snapshot of step {step:,}."
        work.dismiss(self._loss_notice)
        self._loss_notice = work.notify(text, "warning", until=work.next_change())

    async def _fit(self, state: RunState, until: int | None, on_update: OnUpdate | None = None) -> bool:
        """Trains. Returns whether `state` is still the current run, and has not diverged."""
        assert state.trainer is not None
        try:
            await state.trainer.fit_async(until, on_update=on_update)
        except DivergenceError as error:
            if state is self.current:
                self._guard.recover(state.trainer, error.cause, error.cure)
            return False
        finally:
            if state.ended:  # in mid-step, so its last checkpoint has come only now
                self._record(state, state.ended)
        return state is self.current

    def _lengthen(self, trainer: Trainer, steps: int | None) -> None:
        work = self._work
        if (planned := work.settings.steps) and trainer.step >= planned:
            work.change_settings(steps=min(trainer.step + (steps or planned), MAX_STEPS))
        elif self.has_stopped_early and not steps:  # the click asks for the planned length
            work.change_settings(steps=planned)
            trainer.adjust(steps=trainer.settings.steps)

    async def score(self) -> None:
        """Validates a run that was stored between two validations."""
        if self.is_idle and not self.current.is_scored:
            async with self._fitting:
                await self._validate_paused()
            self._work.touch("pause")

    async def _validate_paused(self) -> None:
        """Validates and checkpoints the step that training paused at, or rolls back to a good one."""
        state = self.current
        if (trainer := state.trainer) is None or self.is_running or self.has_lost_device:
            return
        if not state.is_scored:
            self.is_scoring = True
            self._work.changed()
            try:
                if not await self._fit(state, trainer.step):
                    return
            except Error:
                if not trainer.device.is_lost:
                    raise
                return  # the pause has taken its checkpoint, and only the scores are missing
            finally:
                self.is_scoring = False
        self._guard.review(trainer)

    @property
    def _is_throttled(self) -> bool:
        return self.is_slowed and self.can_be_slowed

    def _size_bursts(self, trainer: Trainer) -> None:
        trainer.controls.max_burst_steps = SLOWED_BURST if self._is_throttled else MAX_BURST_STEPS

    async def _on_update(self, turn: int, trainer: Trainer) -> None:
        if turn != self._turn:
            self._work.changed()  # the last steps show before their checkpoint is taken
            return trainer.pause()
        (then, before), (last, latest) = self._updates[0], self._updates[-1]
        self._work.emit("step")
        if trainer.encoded:  # which is no part of a step's time
            self._updates = [(perf_counter(), trainer.step)]
        if trainer.step == latest or trainer.encoded:
            return None
        if self._guard.watch(trainer):
            return self.pause()
        self._size_bursts(trainer)
        if self._is_throttled:
            due = last + (trainer.step - latest) / SLOWED_SPEED
            while turn == self._turn and (wait := due - perf_counter()) > 0:
                await asyncio.sleep(min(wait, 0.05))
        now = perf_counter()
        self.steps_per_second = (trainer.step - before) / (now - then)
        self._updates = [*(each for each in self._updates if each[0] > now - 3), (now, trainer.step)]
        return None

    def pause(self) -> None:
        self._turn += 1
        self.is_running = self._is_waiting = False
        if self.current.trainer and not self.is_scoring:
            self.current.trainer.pause()

    async def pause_and_wait(self) -> None:
        """Pauses, and waits for the checkpoint and its scores."""
        self.pause()
        async with self._fitting:
            pass

    def reset(self) -> None:
        self.pause()
        if self.step or self.current.inherited:
            self._work.history.leave(RunState(), is_whole=True)
        elif self._fitting.locked():  # a first step may be on its way, though there is nothing to keep
            self.begin(RunState())
        else:
            return
        self._work.settle("model")

    def replace(self, state: RunState, ended: Entry) -> None:
        """For `History`: ends the run, which stays for comparison if it took a step."""
        work, old = self._work, self.current
        if not self._is_waiting:  # that click was meant for what comes next
            self.pause()
        if old.trainer:
            old.trainer.pause()
        work.stop_following()
        self.begin(state)
        if not ended.step:
            return
        old.ended = ended
        self._record(old, ended)
        self.earlier = [*self.earlier, ended][-MAX_EARLIER:]
        self.number = max(each.number for each in self.earlier) + 1
        if old.report["seconds"] > LONG_RUN:
            back = {"Go back to it": partial(work.history.go_back, ended)}
            text, starts = f"Run {ended.number} has ended, and is kept under My work.", self.starts
            work.notify(
                text, "info", back, until=lambda: self.starts != starts or work.history.id == ended.id
            )

    def begin(self, state: RunState) -> None:
        self.current, self._guard = state, RateGuard(self._work)

    def _record(self, state: RunState, entry: Entry) -> None:
        if (run := state.run) is None or entry.is_unloaded:
            return
        kept = state if run.step == state.step or not run.step else RunState(run)
        entry.step, entry.curves, entry.scores = kept.step, kept.curves(), Scores.of(kept.report)
        vars(entry).pop("as_json", None)
        history = self._work.history
        if run.step and run is not entry.run and history.kept.get(str(entry.id)) is entry:
            entry.run = run
            history.keep(entry)

    def resume(self, entry: Entry) -> None:
        """For work that the tab has returned to: it leaves the earlier runs, and has its number again."""
        self.earlier = [each for each in self.earlier if each is not entry and (each.id or 0) != entry.id]
        numbers = [each.number for each in self.earlier]
        is_free = entry.number and entry.number not in numbers and (entry.step or not numbers)
        self.number = entry.number if is_free else max(numbers, default=0) + 1

    def warm_start(self) -> None:
        """Ends the run. The next starts from this one's weights: that is what freezing is for."""
        work, trained = self._work, self.run if self.step else None
        state = RunState(inherited=trained or self.current.inherited)
        work.history.leave(state)
        if trained:
            text = f"The new run starts from {trained.weights_in_words()}. Reset drops them."
            work.notify(text, until=lambda: self.current.inherited is not trained)

    def release_device(self) -> None:
        """Drops the trainer. The run resumes from its last checkpoint, on the next device that is opened."""
        self.current = RunState(self.run, inherited=self.current.inherited)

    async def predictor(self, weights: str = "last") -> Predictor:
        """With the "last" or the "best" weights of the last checkpoint, apart from those in training."""
        state, start = self.current, self._work.start
        if (run := state.run or start) is None:
            raise ArgumentError("there are no trained weights yet; train first")
        state.predictor = await predictor_of(
            self._work, run, "best" if run is start else weights, state.predictor
        )
        return state.predictor
