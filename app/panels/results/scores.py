"""The scores of the latest validation: the main three, and those of each class or target."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from pytensor_wgpu.data.options import listing
from pytensor_wgpu.training.history import averaged_steps
from pytensor_wgpu.training.reporting import amount, examples_in_words

from ... import words
from ...state import Workspace
from ...state.entry import finite
from ...state.registry import SCORES, main_score
from ...ui import Child, View, controls, h
from ...wording import in_page_words
from .checkpoint import caption

_MAX_ROWS = 100
_TOO_GOOD = "scores may be too good"  # in each of the readers' notes on a split that flatters the model


def _latest(work: Workspace) -> dict[str, Any]:
    report = work.training.current.report
    return {name.removeprefix("last_val_"): x for name, x in report.items() if name.startswith("last_val_")}


def _percent(share: Any) -> str:
    return "–" if finite(share) is None else words.percent(share)


def _error(scores: dict[str, Any], name: str) -> str:
    return "–" if finite(scores.get(name)) is None else amount(scores[name], scores.get("unit"))


def _count(value: Any) -> str:
    return "–" if finite(value) is None else f"{value:,.0f}"


def _examples_and_step(scores: dict[str, Any]) -> str:
    examples = examples_in_words(scores | {"tokens": None}) or "held-out data"
    return f"On {examples} at step {_count(scores.get('step'))}"


def _records(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _never_predicted(scores: dict[str, Any]) -> list[str]:
    records = _records(scores.get("by_class"))
    return [str(x.get("class")) for x in records if x.get("count") and x.get("precision") is None]


class Scores(View):
    live = True

    def render(self) -> Child:
        report, scores = self.work.training.current.report, _latest(self.work)
        return h(
            "div.scores",
            controls.stat(
                "Training loss",
                words.number(finite(report.get("train_loss"))),
                "How wrong it is on the data it learns from; lower is better.",
            ),
            controls.stat(
                "Validation loss",
                words.number(finite(scores.get("loss"))),
                "How wrong it is on held-out data. If only this rises, it is overfitting.",
            ),
            controls.stat(*self._main_score(scores)),
            h("p.legend", self._notes(report, scores)),
            self._warning(scores),
        )

    def _main_score(self, scores: dict[str, Any]) -> tuple[str, str, str]:
        key = main_score(scores | (self.work.data.baseline.scores if self.work.data else {}))
        score, value = SCORES[key], finite(scores.get(key))
        return score.label, _percent(value) if score.is_share else words.number(value), score.help

    def _notes(self, report: dict[str, Any], scores: dict[str, Any]) -> list[Child]:
        notes: list[Child] = []
        if finite(scores.get("step")) is not None:
            about = "The held-out examples and the weights that the validation scores are from."
            notes.append(h("span", _examples_and_step(scores), help=about))
        if "balanced_accuracy" in scores:
            about = "The mean of the classes' recalls, in which a rare class counts as much as a common one."
            notes.append(h("span", f"balanced {_percent(scores['balanced_accuracy'])}", help=about))
        if "mae" in scores:
            about = "The mean absolute error, in the target's own units."
            notes.append(h("span", f"MAE {_error(scores, 'mae')}", help=about))
        if (best := finite(report.get("best_step"))) and best < (finite(scores.get("step")) or 0):
            about = (
                f"The validation loss was lowest there, at {words.number(finite(report.get('val_loss')))}. "
                "Predictions for a file and exports use those weights."
            )
            notes.append(h("span", f"best at step {best:,}", help=about))
        if finite(report.get("train_loss")) is not None:
            last = report["steps"]
            first = last - averaged_steps(last) + 1
            steps = f"mean of steps {first:,}–{last:,}" if first < last else f"step {last:,} alone"
            about = "Each step's loss is that of one batch, before the weights were changed by it."
            notes.append(h("span", f"training loss: {steps}", help=about))
        return notes

    def _warning(self, scores: dict[str, Any]) -> Child:
        if scores.get("by_generating"):
            text = "The model can see the answer, so it is scored by generating. Make its layers causal."
            return controls.callout("warning", text)
        trainer = self.work.training.current.trainer
        is_paused = trainer is None or trainer.activity == "paused"  # early on, most models lack a class
        if is_paused and (names := _never_predicted(scores)):
            return controls.callout("warning", f"It never predicts {listing(names, 3)}.")
        notes = self.work.data.warnings if self.work.data and scores else []
        if doubts := [in_page_words(each) for each in notes if _TOO_GOOD in each]:
            note = h("span", "These scores may be too good: see the note under Data.", help=" ".join(doubts))
            return controls.callout("warning", note)
        return None


class _ValidationView(View):
    """Made once for each validation, since there may be thousands of classes."""

    live = True

    def __init__(self, work: Workspace) -> None:
        super().__init__(work)
        self._scores: dict[str, Any] | None = None
        self._shown: Child = None

    @abstractmethod
    def show(self, scores: dict[str, Any]) -> Child: ...

    def render(self) -> Child:
        if (scores := _latest(self.work)) != self._scores:
            self._scores, self._shown = scores, self.show(scores)
        return self._shown


class ByClass(_ValidationView):
    """Precision and recall for each class, on held-out data."""

    title = "Classes"

    def show(self, scores: dict[str, Any]) -> Child:
        if not (records := _records(scores.get("by_class"))):
            return h("p.empty", "Train, and this shows how well the model finds each class.")
        about = _examples_and_step(scores)
        if len(records) > _MAX_ROWS:
            about += f": the {_MAX_ROWS} of {len(records):,} classes with the lowest recall"
            present = (each for each in records if finite(each.get("recall")) is not None)
            records = sorted(present, key=lambda each: each["recall"])[:_MAX_ROWS]
        rows = (
            [str(x.get("class")), _count(x.get("count")), *map(_percent, map(x.get, ("precision", "recall")))]
            for x in records
        )
        table = controls.table(["Class", "Examples", "Precision", "Recall"], rows, "Scores by class")
        help = "Precision: how many of its predictions of a class are right. Recall: how many it finds."
        return h("div.breakdown", table, help=help), caption(about)


class Errors(_ValidationView):
    """How far off the model and the baseline are, in the target's own units."""

    title = "Errors"

    def show(self, scores: dict[str, Any]) -> Child:
        data = self.work.data
        if data is None or not ("mae" in scores or "by_target" in scores):
            return h("p.empty", "Train, and this shows how far off the model is.")
        pairs = zip(
            *(_records(each.get("by_target")) or [each] for each in (scores, data.baseline.scores)),
            strict=False,
        )
        rows = [
            [", ".join(filter(None, [str(x.get("target", "")), name])), _error(x, "mae"), _error(x, "rmse")]
            for pair in list(pairs)[:_MAX_ROWS]
            for name, x in zip(("model", f"baseline ({data.baseline.name})"), pair, strict=True)
        ]
        help = "MAE is the mean absolute error. RMSE, the root mean squared error, weighs large ones more."
        table = controls.table(["Of", "MAE", "RMSE"], rows, "Errors")
        about = _examples_and_step(scores)
        if (count := data.baseline.scores.get("examples")) not in (None, scores.get("examples")):
            about += f"; the baseline on {_count(count)}"
        return h("div.breakdown", table), h("p.legend", help), caption(about)
