"""The interface of a network's output.

Shapes: B images, H x W pixels, h x w feature cells, C classes, D channels.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from .label import PanopticLabel
from .resize import Size, enlarge


class NetworkOutput(ABC):
    """All that a method sees of one pass of a network over a batch."""

    sizes: list[Size]  # of the images
    dense_stride = 4  # pixels per cell of `dense_logits`

    @abstractmethod
    def __getitem__(self, images: slice) -> NetworkOutput:
        """The output for some of the images, without another pass."""

    @abstractmethod
    def losses(self, labels: Sequence[PanopticLabel]) -> dict[str, Tensor]:
        """Weighted scalar losses. Unknown pixels add nothing, and crowds teach no instance."""

    @abstractmethod
    def features(self) -> list[Tensor]:
        """One (D, h, w) map per image, without its padding."""

    @abstractmethod
    def dense_logits(self, with_memory: bool = True) -> list[Tensor]:
        """Differentiable (B, C, h, w) class logits over the padded batch, the main head first."""

    def pixel_logits(self, with_memory: bool = True) -> list[list[Tensor]]:
        """Per head and image, the dense logits as (C, H, W) float32."""
        return [
            [self.enlarge(x.float(), size, size) for x, size in zip(head, self.sizes, strict=True)]
            for head in self.dense_logits(with_memory)
        ]

    def cell_logits(self) -> Tensor:
        """(N, C) float32: the main head's, of all images' cells in order, without the padding."""
        cells = ([math.ceil(n / self.dense_stride) for n in size] for size in self.sizes)
        maps = (x[:, :h, :w] for x, (h, w) in zip(self.dense_logits()[0], cells, strict=True))
        return torch.cat([x.flatten(1).T for x in maps]).float()

    def enlarge(self, logits: Tensor, image_size: Size, size: Size) -> Tensor:
        """One image's (n, h, w) dense maps at `size`, without their padding."""
        return enlarge(logits, self.dense_stride, image_size, size)

    @abstractmethod
    def predict(
        self, sizes: Sequence[Size] | None = None, threshold: float | None = None
    ) -> list[PanopticLabel]:
        """Labels with `probs`, at `sizes` (default: the inputs'), of segments above `threshold`."""
