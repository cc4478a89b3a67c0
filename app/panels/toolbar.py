"""The toolbar for training: its buttons, the status line, and the settings that matter most."""

from __future__ import annotations

from functools import partial

from pytensor_wgpu.training.async_utils import IN_BROWSER

from .. import words
from ..state import Workspace
from ..state.model_files import DOWNLOADING
from ..state.training import SLOWED_SPEED
from ..ui import Child, View, controls, h
from ..wording import label_of
from .settings import SettingsDialog, setting_control

WHOSE = "this device" if IN_BROWSER else "the server"
_MAIN_SETTINGS = ("lr", "optimizer", "weight_decay", "batch_size", "steps")


class Toolbar(View):
    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self._status = Status(work)
        work.layout.add("banner", PhaseBanner(work))

    def render(self) -> Child:
        work, layout = self.work, self.work.layout
        more = controls.button(
            "More",
            lambda: layout.show_dialog(SettingsDialog(work)),
            "Seed, penalties, schedule, precision and every other setting.",
            icon="sliders",
            aria_label="More settings",
        )
        settings = [setting_control(work, name) for name in _MAIN_SETTINGS if layout.shows(name)]
        return h(
            "section.transport",
            h("div.buttons", self._buttons()),
            self._status,
            h("div.at-hand", settings, layout.shows("device") and self._device(), more),
            aria_label="Controls",
        )

    def _buttons(self) -> Child:
        training, planned = self.work.training, self.work.settings.steps
        if training.is_running:
            main = controls.button(
                "Pause",
                training.pause,
                "Stop after this step. Train goes on from there.",
                icon="pause",
                kind="primary",
            )
        else:
            is_done = planned is not None and training.step >= planned
            help = "Start learning, or go on."
            if is_done:
                help = f"This run has ended. Go on for {planned:,} more steps."
            elif training.has_learnt_all:
                help = "This run stopped because it has learnt every reply. Go on all the same."
            elif training.has_stopped_early:
                help = "This run stopped because it no longer improved. Go on all the same."
            main = controls.button("Train", training.train, help, icon="play", kind="primary")
        step = controls.button(
            "One step",
            partial(training.train, 1),
            "Learn from a single batch.",
            icon="step",
            kind="bare",
            disabled=training.is_running,
        )
        reset = controls.button(
            "Reset",
            training.reset,
            "Start again from the first weights. This run is kept under My work.",
            icon="reset",
            kind="bare",
        )
        return main, step, reset

    def _device(self) -> Child:
        choices = {"webgpu": f"WebGPU, {WHOSE}", "cpu": f"CPU, {WHOSE}"}
        where = "in this browser; nothing leaves it" if IN_BROWSER else "on the machine that serves this page"
        help = f"What does the sums, {where}. A run moves over with its weights."
        return controls.select(
            "Device", self.work.device and str(self.work.device), self.work.change_device, help, choices
        )


class Status(View):
    live = True

    def render(self) -> Child:
        work, training = self.work, self.work.training
        report, planned = training.current.report, work.settings.steps
        device, adapter = (str(work.device), work.device.adapter) if work.device else ("cpu", "")
        if work.following and training.run:
            device, adapter = training.run.report["device"], training.run.report["adapter"]
        loss = report.get("train_loss")
        shown = words.number(loss if isinstance(loss, float) else None)
        line = (
            f"step {training.step} · loss {shown} · {f'WebGPU ({adapter})' if device == 'webgpu' else 'CPU'}"
        )
        done = 1 if report.get("stopped_early") else min(training.step / planned, 1) if planned else 0
        if encoded := work.trainer and work.trainer.encoded:
            done = encoded[0] / encoded[1]
        return h(
            "div.status",
            h(
                "p.status-line",
                line,
                role="status",
                aria_live="off" if training.is_running else "polite",
                help=line,
            ),
            h("div.progress", h("span", style=f"width:{done:.1%}"), aria_hidden=True),
            h("p.pace", self._pace(report.get("ms_per_step"))),
            data_work=work.history.id,  # for web/storage.js, as the page goes
            data_step=training.step,
            data_running=not training.is_idle,
        )

    def _pace(self, ms_per_step: float | None) -> str:
        work, training, planned = self.work, self.work.training, self.work.settings.steps
        if work.following:
            return (
                "Following the command line"
                if training.step
                else "Waiting for the command's first checkpoint"
            )
        if compiling := work.compiling.text:
            return compiling
        if training.is_running and (encoded := work.trainer and work.trainer.encoded):
            return f"Computing features: {encoded[0]:,} of {encoded[1]:,}"
        if (work.busy or "").startswith(DOWNLOADING):  # a phone has no room for it in the header
            return str(work.busy)
        if not training.is_running:
            if not training.is_idle:
                return "Validating" if training.is_scoring else "Pausing"
            if work.is_saving:
                return "Saving"
            if training.has_learnt_all:
                return "Finished · every reply is learnt"
            if training.has_stopped_early and training.run:
                return f"Finished early · the best was step {training.run.best_step:,}"
            state = (
                "Ready" + ", with trained weights" * training.is_warm
                if not training.step
                else "Finished"
                if training.step >= (planned or 2**31)
                else "Paused"
            )
            return f"{state} · {_step_time(ms_per_step)}" if isinstance(ms_per_step, float) else state
        if not (rate := training.steps_per_second):
            return "Preparing"
        parts = [f"{rate:,.0f} steps a second" if rate >= 10 else _step_time(1000 / rate)]
        if training.is_slowed and training.can_be_slowed and rate > 0.8 * SLOWED_SPEED:
            parts[0] += ", slowed to watch"
        if planned:
            parts.append(f"{words.duration(max(planned - training.step, 0) / rate)} left")
        return " · ".join(parts)


def _step_time(ms: float) -> str:
    return f"{words.figure(ms)} ms a step" if ms < 1000 else f"{words.figure(ms / 1000, 2)} s a step"


class PhaseBanner(View):
    """While a shared run is repeated, the fields show its last settings, and this the present ones."""

    def render(self) -> Child:
        work = self.work
        end, changes = work.recipe.phase_at(work.training.step)
        if end is None:
            return None
        said = ", ".join(
            f"{label_of(name)} {words.figure(x, 6) if isinstance(x, int | float) else x or 'none'}"
            for name, x in changes.items()
        )
        return controls.callout(
            "info",
            "The shared run was changed as it went, and this one repeats that until you change something. ",
            f"Up to step {end:,} it has {said or 'the settings above'}.",
        )
