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
    """The result of one pass of a network over a batch, as adaptation methods use it."""

    sizes: list[Size]  # of the images
    dense_stride = 4  # pixels per cell of `dense_logits`

    @abstractmethod
    def __getitem__(self, images: slice) -> NetworkOutput:
        """Return the output for some of the images, without running the network again."""

    @abstractmethod
    def losses(self, labels: Sequence[PanopticLabel]) -> dict[str, Tensor]:
        """Return the weighted scalar losses.

        Unknown pixels are ignored, crowds are not used as instances, and each segment's terms are
        multiplied by its entry of `PanopticLabel.weights`.
        """

    @abstractmethod
    def features(self) -> list[Tensor]:
        """Return one (D, h, w) feature map per image, without its padding."""

    @abstractmethod
    def dense_logits(self, with_memory: bool = True) -> list[Tensor]:
        """Return each head's differentiable (B, C, h, w) logits, padded, the main head first."""

    def pixel_logits(self, with_memory: bool = True) -> list[list[Tensor]]:
        """Return the dense logits at full resolution: (C, H, W) float32 per head and image."""
        return [
            [self.enlarge(x.float(), size, size) for x, size in zip(head, self.sizes, strict=True)]
            for head in self.dense_logits(with_memory)
        ]

    def cell_logits(self) -> Tensor:
        """Return the main head's logits at the unpadded cells of all images, as (N, C) float32."""
        cells = ([math.ceil(n / self.dense_stride) for n in size] for size in self.sizes)
        maps = (x[:, :h, :w] for x, (h, w) in zip(self.dense_logits()[0], cells, strict=True))
        return torch.cat([x.flatten(1).T for x in maps]).float()

    def enlarge(self, logits: Tensor, image_size: Size, size: Size) -> Tensor:
        """Crop the padding from one image's (n, h, w) dense maps, and resize them to `size`."""
        return enlarge(logits, self.dense_stride, image_size, size)

    @abstractmethod
    def predict(
        self, sizes: Sequence[Size] | None = None, threshold: float | None = None
    ) -> list[PanopticLabel]:
        """Return a label with `probs` for each image, at `sizes` or else at the input's size.

        Segments that score `threshold` or less are left unknown. The default is the network's own.
        """
