"""What all encoders share: an embedding, a row of blocks, pooling, and perhaps a classifier."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

from ... import nn
from ...core import Tensor
from ...errors import ShapeError
from .registry import Description, ImageInput

# While it is set, it may give an encoder's features for some inputs, as a trainer does from its cache.
INTERCEPT: ContextVar[Callable[[Encoder, Tensor], Tensor | None] | None] = ContextVar(
    "features", default=None
)


class Encoder(nn.Module):
    """Turns an image or a text into `width` features. With a classifier, `forward` gives its logits."""

    width: int
    stays_in_eval = False  # also while it learns, as in fine-tuning
    description: Description | None = None  # of the published model, once its weights are loaded
    trained_shape: tuple[int, ...] | None = None  # (C, H, W) of the images that a run's head learned from

    @property
    def image_input(self) -> ImageInput | None:
        """How pictures must be resized and scaled for it."""
        return self.description.image if self.description else None

    @property
    def classes(self) -> list[str] | None:
        """The names of its classifier's outputs, if they were published with it."""
        return self.description.classes if self.description else None

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder or BatchNorm stays in evaluation mode, so that what it gives never changes."""
        mode = mode and not self.stays_in_eval
        super().train(mode and any(param.requires_grad for param in self.parameters()))
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and not any(x.requires_grad for x in module.parameters()):
                module.eval()
        return self

    def embed(self, inputs: Tensor) -> Tensor:
        """What the first block gets."""
        raise NotImplementedError

    def block_list(self) -> list[nn.Module]:
        """The blocks in running order. Fine-tuning unfreezes the last ones."""
        raise NotImplementedError

    def run_block(self, block: nn.Module, hidden: Tensor, inputs: Tensor) -> Tensor:
        """`inputs` are the encoder's own, from which a text's padding is known."""
        return block(hidden)

    def finish(self, hidden: Tensor) -> Tensor:
        """From the last block's output to the feature map (N, C, H, W), or the tokens (N, T, C)."""
        return hidden

    def pool(self, feature_map: Tensor, inputs: Tensor) -> Tensor:
        """From what `finish` gave to (N, width)."""
        raise NotImplementedError

    def classify(self, features: Tensor) -> Tensor:
        """The published classifier's logits, or without one the features as they are."""
        return features

    def features(self, inputs: Tensor) -> Tensor:
        """(N, width), whether there is a classifier or not."""
        if self.trained_shape and tuple(inputs.shape[1:]) != self.trained_shape:
            raise ShapeError(
                f"this model was trained on images of shape {self.trained_shape}, prepared for its encoder, "
                f"and got a batch of shape {tuple(inputs.shape)}. Take them from trainer.data, or from "
                "training.data_for(run, source); or give files to a Predictor."
            )
        if (intercept := INTERCEPT.get()) and (known := intercept(self, inputs)) is not None:
            return known
        hidden = self.embed(inputs)
        for block in self.block_list():
            hidden = self.run_block(block, hidden, inputs)
        return self.pool(self.finish(hidden), inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classify(self.features(inputs))
