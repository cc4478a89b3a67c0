"""The training loop: steps, validations and checkpoints, each when it is due."""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from ..backends.scheduler import Interrupted, interruptible
from ..errors import DivergenceError
from ..tasks.base import Scores
from . import stopping
from .async_utils import off_loop
from .destination import Destination
from .history import History, Weights
from .pacing import Controls, Pacer, Readback, Speed
from .run import Run
from .session import PROBED_AT_ONCE, Session
from .stages import Stages
from .stopping import Diverged, StoppingRules
from .validation import ValidationPass

MAX_UNSAVED_SECONDS = 300  # if the settings name no period
MIN_UNSAVED_SECONDS = 10  # on cached features, where writing the encoder takes longer than many steps

MakeRun = Callable[[Weights, dict[str, Any]], Run]


@dataclass
class _Validation:
    """A validation in progress. It is recorded only together with the weights that it scored."""

    size: int
    is_planned: bool
    may_stop: bool = False
    scores: Scores | None = None
    scores_of_best: Scores | None = None  # if the best weights had to be scored on these examples too


class Loop:
    """What lasts from one `run` to the next: the history, the speeds, and the last good checkpoint."""

    def __init__(
        self, session: Session, stages: Stages, destination: Destination | None, baseline: float | None
    ) -> None:
        self.session, self.stages, self.destination = session, stages, destination
        self.history, self.speed, self.validation_speed = (
            History(keep=session.settings.keep),
            Speed(),
            Speed(),
        )
        self.checkpoint: Run | None = None
        # To go back to, if the latest was not validated: a step's loss is that of the weights before it.
        self.earlier_checkpoint: Run | None = None
        self.activity = "paused"  # or "training", "validating", "encoding"
        self.controls = Controls()
        self.task, self.baseline = session.objective.task, baseline
        self._earlier_seconds = self._started = 0.0

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + (0 if self.activity == "paused" else perf_counter() - self._started)

    @property
    def ms_per_step(self) -> float | None:
        if self.speed.overall is None:
            return self.checkpoint.report.get("ms_per_step") if self.checkpoint else None
        return 1000 * self.speed.overall

    @property
    def is_guarded(self) -> bool:
        return self.session.settings.divergence_factor is not None and not self.controls.is_stepping

    @property
    def rules(self) -> StoppingRules:
        settings, memorizes = self.session.settings, self.session.validates_on_training
        return StoppingRules(self.history, settings, self.baseline, self.task.chance_factors, memorizes)

    def restore(self, run: Run) -> None:
        """Takes the history from a checkpoint, after the session has been restored to it."""
        self.history, self.checkpoint = History.of(run), run
        self.earlier_checkpoint = None
        self._earlier_seconds = max(self._earlier_seconds, run.report["seconds"])

    async def run(self, until: int | None, make_run: MakeRun, on_update: Callable[[], Any]) -> None:
        self.activity, self._started = "training", perf_counter()
        try:
            with self.destination.locked() if self.destination else nullcontext():
                await _FitCall(self, until, make_run, on_update).run()
        finally:
            self._earlier_seconds, self.activity, self.controls.pause_wanted = self.seconds, "paused", False


class _FitCall:
    """One call of `fit`."""

    def __init__(
        self, loop: Loop, until: int | None, make_run: MakeRun, on_update: Callable[[], Any]
    ) -> None:
        self._loop, self._session, self._until = loop, loop.session, until
        self._make_run, self._on_update = make_run, on_update
        self._started, self._saved_at = perf_counter() - loop.controls.seconds_spent, perf_counter()
        self._pacer = Pacer(lambda: loop.controls.pause_wanted, loop.session.is_on_host)
        self._validated = loop.history.step if loop.history.is_validated else 0  # the latest that was sent
        self._size: int | None = None  # of that validation
        self._saved = self._session.submitted
        self._written: Run | None = None

    async def run(self) -> None:
        try:
            await self._begin()
            await self._train()
            await self._end()
        except Diverged as diverged:
            await self._pacer.discard()
            raise await self._roll_back(diverged) from None
        except Exception:
            if self._loop.destination and not self._session.submitted:
                self._loop.destination.remove()  # or it would be in the way of the mended command
            raise
        finally:
            await self._pacer.discard()

    async def _begin(self) -> None:
        loop, session = self._loop, self._session
        loop.stages.distrust()
        if loop.checkpoint is None:
            is_noisy = session.prefetcher.size < PROBED_AT_ONCE and loop.task.has_noisy_loss
            if session.settings.divergence_factor and (is_noisy or loop.history.is_pretrained):
                untrained = float(np.mean(await session.fetch(session.training_losses), dtype=np.float64))
                loop.history.untrained = untrained if math.isfinite(untrained) else None
            # A run that is being replaced stays until a step of the new one has worked.
            await self._capture(write=bool(loop.destination and loop.destination.is_new))
        await self._send(lambda turns: session.train(iter(())), self._receive_losses)  # any that an error hid
        await self._pacer.drain()
        readback = await session.call(Readback, session.step.losses)
        await self._pacer.measure_latency(partial(session.read, readback))

    async def _train(self) -> None:
        loop, session = self._loop, self._session
        while not (loop.controls.pause_wanted or loop.history.stopped_early):
            settings, step = session.settings, session.submitted
            last = min(settings.steps or math.inf, math.inf if self._until is None else self._until)
            if step >= last or perf_counter() - self._started > 60 * (settings.minutes or math.inf):
                return
            period, unsaved = settings.checkpoint_period, perf_counter() - self._saved_at
            is_due = step % period == 0 or (not settings.checkpoint_every and unsaved > MAX_UNSAVED_SECONDS)
            if session.cached and not settings.checkpoint_every:
                is_due &= unsaved > MIN_UNSAVED_SECONDS
            should_save = (is_due or loop.controls.checkpoint_wanted) and step > self._saved
            if settings.validates_at(step) and step > self._validated:
                await self._validate(write=should_save)
            elif should_save:
                await self._capture()
            elif await self._feed(step):
                stop = min(last, settings.next_validation(step), step + period - step % period)
                stop = min(stop, start) if step < (start := settings.unfreeze_after or 0) else stop
                most = min(stop - step, loop.controls.max_burst_steps)
                await self._send_steps(int(most))

    async def _end(self) -> None:
        """Validates and saves. After a long run, the last validation takes up to ten times as long."""
        loop, session, step = self._loop, self._session, self._session.submitted
        await self._pacer.drain()
        is_finished = step == session.settings.steps
        if is_finished and step == loop.history.skipped:
            raise Diverged(0)
        times = max(min(step // 100, 10), 1) if is_finished or loop.history.stopped_early else 1
        is_larger = times > 1 and (await self._new_pass(times)).left > (await self._new_pass()).left
        if step > self._validated:  # the last weights usually win here, which saves a larger pass of the best
            await self._validate(write=not is_larger, is_last=True)
        if is_larger:
            await self._validate(times, is_last=True)
        await self._pacer.drain()
        if not (self._saved == step and loop.checkpoint and loop.checkpoint is self._written):
            await self._capture(is_last=True)
        await self._pacer.drain()

    async def _send(
        self,
        work: Callable[[Iterator[int]], Readback],
        receive: Callable[[Any], Awaitable[None]],
        speed: Speed | None = None,
        most: int = 1,
    ) -> None:
        async def submit(turns: Iterator[int]) -> Awaitable[Any]:
            return self._session.read(await self._session.call(work, turns))

        await self._pacer.send(submit, receive, speed, most)

    async def _notify(self) -> None:
        if inspect.isawaitable(outcome := self._on_update()):
            await outcome

    async def _feed(self, step: int) -> bool:
        """Computes any features for the step after `step` earlier ones. False if a pause came first."""
        loop, activity, feed = self._loop, self._loop.activity, self._session.feed

        async def should_go_on() -> bool:
            await self._pacer.drain()
            loop.activity = "encoding"
            await self._notify()
            return not loop.controls.pause_wanted

        is_ready = await loop.stages.prepare(step, should_go_on)
        loop.activity = activity
        if self._session.feed is not feed and self._session.has_stepped:  # whose steps take another time
            await self._pacer.drain()
            loop.speed, loop.validation_speed = Speed(), Speed()
        return is_ready

    # Steps

    async def _send_steps(self, most: int) -> None:
        """Submits steps. Recording the first may take minutes, so on a server a pause interrupts it."""
        loop, session, start = self._loop, self._session, self._loop.checkpoint
        if start is None or start.step != session.submitted or session.has_stepped:
            return await self._send(session.train, self._receive_losses, loop.speed, most)

        def train(turns: Iterator[int]) -> Readback:
            with interruptible(lambda: loop.controls.pause_wanted and session.submitted == start.step):
                return session.train(turns)

        try:
            return await self._send(train, self._receive_losses, loop.speed, most)
        except Interrupted:
            return await session.call(session.discard_step, start)

    async def _receive_losses(self, result: tuple[int, np.ndarray]) -> None:
        loop, (step, losses) = self._loop, result
        if not (new := step - loop.history.step):
            return
        loop.history.extend(losses[-new:])
        if loop.destination and loop.destination.step is None and loop.checkpoint:
            await off_loop(loop.destination.write, loop.checkpoint)
        if (first := loop.history.skipped_from(new)) is not None:
            raise Diverged(first)
        await self._notify()

    # Validation

    async def _new_pass(self, times: int = 1) -> ValidationPass:
        most = self._session.settings.val_batches or self._loop.task.val_batches
        return await self._session.call(self._session.begin_validation, most * times)

    async def _validate(self, times: int = 1, write: bool = True, is_last: bool = False) -> None:
        """Validates, and then takes a checkpoint, since these weights may be the best. A pause cancels it."""
        loop, settings, step = self._loop, self._session.settings, self._session.submitted
        if loop.controls.pause_wanted or not await self._feed(step - 1):
            return
        val_pass = await self._new_pass(times)
        is_planned = times > 1 or settings.validates_at(step)
        validation = _Validation(val_pass.left * settings.batch_size, is_planned)

        async def keep(scores: Scores | None) -> None:
            if scores is None:
                return await self._notify()
            if not all(math.isfinite(each) for each in scores.values() if isinstance(each, float)):
                raise Diverged(step, in_validation=True)
            validation.scores = scores
            return None

        loop.activity = "validating"
        if validation.size != self._size:
            await self._pacer.drain()
            if (best := loop.history.best) and best.size != validation.size and best.step != step:
                validation.scores_of_best = await self._score_weights(best.weights, val_pass)
                val_pass = await self._new_pass(times)
        await self._send_pass(val_pass, keep)
        loop.activity = "training"
        if not val_pass.left:
            self._validated, self._size = step, validation.size
            is_early = is_planned and step < (settings.steps or math.inf)
            validation.may_stop = is_early and loop.rules.may_be_done(step)
            await self._capture(is_last, write, validation)
            if validation.may_stop:  # or the step at which it stops would depend on the device's speed
                await self._pacer.drain()

    async def _send_pass(self, val_pass: ValidationPass, receive: Callable[[Any], Awaitable[None]]) -> None:
        """`receive` gets None after each part but the last."""
        is_last: list[bool] = []

        def work(turns: Iterator[int]) -> Readback:
            readback = self._session.validate(val_pass, turns)
            is_last.append(not val_pass.left)
            return readback

        async def receive_sums(sums: Any) -> None:
            await receive(await off_loop(val_pass.scores, sums) if is_last.pop(0) else None)

        await val_pass.prepare(partial(self._session.fetch, self._session.look))
        while val_pass.left and not self._loop.controls.pause_wanted:
            await self._send(work, receive_sums, self._loop.validation_speed, val_pass.left)

    async def _score_weights(self, weights: Weights, val_pass: ValidationPass) -> Scores | None:
        """Scores other weights than the present ones, which are put back afterwards."""
        session, found = self._session, [None]

        async def keep(scores: Any) -> None:
            found.append(scores)

        present = await session.fetch(session.read_weights)
        try:
            await session.call(session.write_weights, weights)
            await self._send_pass(val_pass, keep)
            await self._pacer.drain()
        finally:
            await session.call(session.write_weights, present)
        return found[-1]

    # Checkpoints

    async def _capture(
        self, is_last: bool = False, write: bool = True, validation: _Validation | None = None
    ) -> None:
        """Takes a checkpoint, unless the weights are diverging. No step follows an `is_last` one."""
        loop, must_wait = self._loop, False

        def work(turns: Iterator[int]) -> Readback:
            nonlocal must_wait
            readback, must_wait = self._session.capture(loop.checkpoint.weights if loop.checkpoint else {})
            return readback

        async def receive(captured: tuple[int, Weights, dict[str, Any]]) -> None:
            (step, weights, state), known = captured, loop.checkpoint.weights if loop.checkpoint else {}
            weights = self._session.shared(weights, known)
            if loop.checkpoint and not await off_loop(stopping.stayed_finite, weights, known):
                raise Diverged(step)
            if validation:
                self._record(validation, weights)
            if await self._is_good(is_last):
                loop.earlier_checkpoint = None if validation or is_last else loop.checkpoint
                loop.checkpoint = self._make_run(weights, state)
            if write and loop.checkpoint is not self._written and (run := loop.checkpoint):
                if loop.destination:
                    await off_loop(loop.destination.write, run)
                self._written = run
            if validation:
                await self._notify()

        await self._send(work, receive)
        if write:
            self._saved, self._saved_at = self._session.submitted, perf_counter()
            loop.controls.checkpoint_wanted = False
        if must_wait:
            await self._pacer.drain()

    def _record(self, validation: _Validation, weights: Weights) -> None:
        loop, history = self._loop, self._loop.history
        assert validation.scores and loop.checkpoint
        if validation.scores_of_best:
            history.rescore_best(validation.scores_of_best, validation.size)
        history.add_validation(validation.scores, validation.size, weights, validation.is_planned)
        is_done = validation.may_stop and loop.rules.is_done
        is_finished = is_done or history.step == self._session.settings.steps
        if loop.is_guarded and (failure := loop.rules.failure(loop.checkpoint.step, is_finished)):
            raise failure
        history.stopped_early |= is_done

    async def _is_good(self, is_last: bool) -> bool:
        """Whether to keep these weights. In mid-run a doubt rules them out, but not before a pause."""
        loop, rules = self._loop, self._loop.rules
        if loop.checkpoint is None or loop.checkpoint.step == loop.history.step:
            return True
        good, history = loop.checkpoint.step, loop.history
        is_finished = history.stopped_early or history.step == self._session.settings.steps
        if not is_last:
            return is_finished or not rules.may_be_failing(good)
        if not loop.is_guarded:
            return True
        losses = await self._session.fetch(self._session.training_losses) if rules.looks_high else -math.inf
        if (loss := float(np.median(losses))) > rules.ceiling:
            if is_finished and history.is_validated and history.latest_scores["loss"] > rules.ceiling:
                raise rules.blow_up(good, loss)
            return is_finished and history.is_validated
        return is_finished or not rules.is_failing(good)

    async def _roll_back(self, diverged: Diverged) -> DivergenceError:
        loop, session, step = self._loop, self._session, diverged.step
        good = loop.earlier_checkpoint or loop.checkpoint
        assert good is not None
        try:
            seen = await session.fetch(session.diagnose, step)
        finally:
            await session.call(session.restore, good)
            loop.restore(good)
        if loop.destination:
            await off_loop(loop.destination.write, good)
        return stopping.divergence_error(diverged, seen, good, session.settings)
