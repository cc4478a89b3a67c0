"""Examples by their features: the nearest to one of them, and all of them on a plane."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import nn
from ..core import Tensor
from ..core.modes import no_grad
from ..nn.module import observing
from .tracing import ProbeContext, encoder_in

_DIRECTIONS, _ITERATIONS = 12, 8  # of the subspace iteration that finds the principal components


@dataclass(frozen=True)
class Encodings:
    """The examples of one part at `indices`, a row each. `features` have length 1, or are all zero."""

    indices: np.ndarray
    features: np.ndarray
    outputs: np.ndarray
    targets: np.ndarray


@dataclass(frozen=True)
class Neighbours:
    """The training examples at `indices`, the most similar first, out of the `searched` ones.

    Attributes:
        similarities: cosines between their features and the example's.
        layer: the path of the encoder, or else of the last `Linear`, whose input the features are.
        outputs, inputs: the model's, for the example.
    """

    indices: np.ndarray
    similarities: np.ndarray
    targets: np.ndarray
    searched: int
    layer: str
    outputs: np.ndarray
    inputs: np.ndarray
    step: int  # of the weights


@dataclass(frozen=True)
class ExampleMap:
    """A row for each mapped example: first the training ones, then those that are held out.

    Attributes:
        points: (examples, 2), along two principal components, which hold `explained` of the variance.
        indices: of each example in its own part.
        point: where the example that was asked about lies. `outputs` and `inputs` are the model's for it.
    """

    points: np.ndarray
    indices: np.ndarray
    is_held_out: np.ndarray
    targets: np.ndarray
    outputs_by_example: np.ndarray
    explained: float
    layer: str
    point: np.ndarray
    outputs: np.ndarray
    inputs: np.ndarray
    step: int  # of the weights

    @property
    def is_mistake(self) -> np.ndarray:
        """Whether the predicted class is another than the actual one. An amount is never a mistake."""
        if self.targets.ndim > 1:
            return np.zeros(len(self.points), bool)
        return self.outputs_by_example.argmax(1) != self.targets


@dataclass(frozen=True)
class Plane:
    """Two `axes` (2, width) through the `centre` of some features."""

    centre: np.ndarray
    axes: np.ndarray
    explained: float

    def place(self, features: np.ndarray) -> np.ndarray:
        """From (N, width) to (N, 2)."""
        return (features - self.centre) @ self.axes.T


def changing_tensors(model: nn.Module) -> list[Tensor]:
    """All that a training step may change: the weights that learn, and the buffers of layers that do."""
    encoder = encoder_in(model)
    is_frozen = encoder is not None and not any(param.requires_grad for param in encoder.parameters())
    fixed = set(encoder.buffers()) if encoder and is_frozen else set()
    buffers = [each for each in model.buffers() if each not in fixed]
    return [*(param for param in model.parameters() if param.requires_grad), *buffers]


def encode_one(context: ProbeContext, inputs: Tensor, *weights: Tensor) -> tuple[str, Tensor, Tensor]:
    """`encode_batch` under a name of its own, so that each keeps its recording."""
    return encode_batch(context, inputs, *weights)


@no_grad()
def encode_batch(context: ProbeContext, inputs: Tensor, *weights: Tensor) -> tuple[str, Tensor, Tensor]:
    """The features' layer, the features and the outputs. Call it in a dry run.

    `weights` are copies of the `changing_tensors`, so that all batches meet one model while it trains on.
    """
    model, encoder = context.model, encoder_in(context.model)
    for tensor, copy in zip(changing_tensors(model), weights, strict=True):
        tensor.copy_(copy)
    paths = {module: path for path, module in model.named_modules()}
    encoded, hidden = list[tuple[str, Tensor]](), list[tuple[str, Tensor]]()

    def note(module: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        if encoder is not None and module is encoder and output.shape[1:] == (encoder.width,):
            encoded.append((paths[module], output.clone()))
        elif isinstance(module, nn.Linear) and arguments and len(arguments[0]) == len(inputs):
            hidden.append((paths.get(module, ""), arguments[0]))

    with observing(note):
        outputs = context.objective.shaped(context.objective.outputs(model, inputs))
    learnt = [each for each in hidden if each[1] is not inputs]  # a shortcut may take the inputs last
    layer, features = (encoded or learnt or hidden or [("", outputs)])[-1]
    return layer, features.float().reshape(len(inputs), -1), outputs.float()


def unit_length(features: np.ndarray) -> np.ndarray:
    """Each row over its length. A row of zeros stays, and one that is not finite becomes zeros."""
    features = np.where(np.isfinite(features).all(1, keepdims=True), features, 0).astype(np.float64)
    return (features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-300)).astype(np.float32)


def spread(targets: np.ndarray, most: int) -> np.ndarray:
    """The sorted indices of at most `most` examples, evenly spread. Small classes are taken whole."""
    count = len(targets)
    if count <= most or targets.ndim > 1:
        return np.arange(min(count, most)) * count // min(count, most)
    classes: Sequence[np.ndarray] = sorted(
        (np.flatnonzero(targets == each) for each in np.unique(targets)), key=len
    )
    chosen = []
    for place, members in enumerate(classes):
        share = min(len(members), most // (len(classes) - place))
        chosen.append(members[np.arange(share) * len(members) // max(share, 1)])
        most -= share
    return np.sort(np.concatenate(chosen))


def principal_plane(features: np.ndarray, earlier: Plane | None) -> Plane:
    """By subspace iteration, since a whole decomposition takes seconds in a browser.

    Each axis keeps its sign from the `earlier` plane, so that points do not jump.
    """
    centre = features.mean(0)
    centred = (features - centre).astype(np.float64)
    basis = np.random.default_rng(0).normal(size=(centred.shape[1], _DIRECTIONS))
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    _, sizes, turn = np.linalg.svd(centred @ basis, full_matrices=False)
    axes = np.zeros((2, centred.shape[1]))
    axes[: len(turn)] = turn[:2] @ basis.T
    if earlier is not None:
        axes *= np.where((axes * earlier.axes).sum(1, keepdims=True) < 0, -1, 1)
    return Plane(centre, axes, float(np.square(sizes[:2]).sum() / (np.square(centred).sum() or 1)))
