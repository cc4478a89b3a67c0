"""Views of what a checkpoint predicts."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable

from pytensor_wgpu.data import Dataset

from ...state import Workspace
from ...state.evaluation import Evaluation, Evaluator
from ...state.provenance import Provenance, trained_run
from ...state.unfreezing import has_cached_features
from ...ui import Child, View, h


class CheckpointView(View):
    """Probes once for each checkpoint, and never touches the weights in training.

    Attributes:
        provenance: of what the last probe found.
    """

    provenance: Provenance | None = None

    def stamp(self) -> Hashable:
        return self.work.revision, Provenance.of(self.work)

    @property
    def has_weights(self) -> bool:
        return trained_run(self.work) is not None

    @property
    def has_result(self) -> bool:
        return self.provenance is not None and self.provenance.is_of_present_run(self.work)

    def weights_caption(self) -> Child:
        """Names the weights that the last probe used."""
        if self.provenance is None:
            return None
        help = "The last checkpoint. Predictions for a file use the best weights."
        return h("p.caption", f"With {self.provenance.weights}", help=help)


class HeldOutView(CheckpointView):
    """Shows the evaluation that all such views share."""

    awaited = ""

    def __init__(self, work: Workspace, evaluator: Evaluator) -> None:
        super().__init__(work)
        self.evaluator = evaluator
        self._drawn: Hashable = None
        self._shown: Child = None

    @abstractmethod
    def show(self, data: Dataset, evaluation: Evaluation) -> Child:
        """Runs once for each evaluation, theme and `asked`."""

    @property
    def _trains_a_head(self) -> bool:
        """An evaluation runs the encoder, so it may take longer than all the steps on cached features."""
        return any(has_cached_features(self.work, path) for path in self.work.review.encoders)

    @property
    def _waits(self) -> bool:
        return self._trains_a_head and not self.work.training.is_idle

    def stamp(self) -> Hashable:
        return super().stamp(), self._waits

    async def probe(self) -> None:
        if not self._waits:
            await self.evaluator.refresh()

    def render(self) -> Child:
        if self._waits:
            return h("p.empty", "This is shown when training pauses or ends.")
        evaluation = self.evaluator.latest
        if evaluation and self._trains_a_head and evaluation.provenance != Provenance.of(self.work):
            evaluation = None
        if evaluation is None or self.work.data is None:
            return h("p.empty", "Evaluating…" if self.has_weights else self.awaited)
        if (drawn := (evaluation, self.work.layout.dark, self.asked())) != self._drawn:
            self._drawn, self._shown = drawn, self.show(self.work.data, evaluation)
        return self._shown


def caption(*text: Child) -> Child:
    help = "The held-out examples and the weights that this is from. While training, it may lag the scores."
    return h("p.caption", text, help=help)
