"""Which weights a result is from, so that it can name them and never outlives its run."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import ref

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.errors import ArgumentError
from pytensor_wgpu.training import Predictor, Run

if TYPE_CHECKING:
    from .workspace import Workspace


def trained_run(work: Workspace) -> Run | None:
    """The last checkpoint, if the page can predict with it; before the first step, the pretrained model."""
    run = work.training.run
    if run and run.model["spec"] and (run.step or work.start):
        return run
    return work.start


@dataclass(frozen=True)
class Provenance:
    """A checkpoint and its data. Both are held weakly, so that an old result keeps neither in memory."""

    run: ref[Run]
    data: ref[Dataset] | None
    number: int
    step: int
    last_loss: bytes

    @classmethod
    def of(cls, work: Workspace) -> Provenance | None:
        if (run := trained_run(work)) is None:
            return None
        step = 0 if run is work.start else run.step
        data = None if work.data is None else ref(work.data)
        return cls(ref(run), data, work.training.number, step, _loss_at(run, step))

    def is_of_present_run(self, work: Workspace) -> bool:
        """The run may have trained on since."""
        if (now := Provenance.of(work)) is None or (run := now.run()) is None:
            return False
        is_alike = (self.data, self.number) == (now.data, now.number) and self.step <= now.step
        return is_alike and self.last_loss == _loss_at(run, self.step) and (self.step > 0 or self == now)

    def __str__(self) -> str:
        return f"step {self.step:,}" if self.step else "the pretrained weights"


def _loss_at(run: Run, step: int) -> bytes:
    """Tells two runs of one number apart, and one that went back and took that step again."""
    return run.state["losses"][step - 1 : step].tobytes() if step and run.state else b""


@asynccontextmanager
async def predicting(work: Workspace, weights: str = "last") -> AsyncIterator[tuple[Predictor, Provenance]]:
    """The tab's one predictor, with the "last" or the "best" weights of the last checkpoint."""
    async with work.training.predicting:
        if (provenance := Provenance.of(work)) is None:
            raise ArgumentError("there are no trained weights yet; train first")
        yield await work.training.predictor(weights), provenance
