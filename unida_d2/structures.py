"""The two types that all parts exchange: a panoptic label and a network's output.

Shapes: B images, H x W pixels, h x w feature cells, K segments, C classes, D channels.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

UNKNOWN = 0
Size = tuple[int, int]  # height, width


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a 1-D table, several times faster on a CPU."""
    return table.index_select(0, index.flatten()).view(index.shape)


def resample(grid: Tensor, size: Size) -> Tensor:
    """A 2-D map at another size: each new entry takes the old one under its centre."""
    rows, columns = (
        (2 * torch.arange(new, device=grid.device) + 1) * old // (2 * new)
        for old, new in zip(grid.shape, size, strict=True)
    )
    return grid.index_select(1, columns).index_select(0, rows)


def enlarge(maps: Tensor, stride: int, image_size: Size, size: Size) -> Tensor:
    """(n, h, w) cells over an image, at `size`. The last may reach past it, so cut last."""
    rows, columns = (math.ceil(n / stride) for n in image_size)
    scale = [stride * new / old * (1 + 1e-9) for new, old in zip(size, image_size, strict=True)]
    cells = maps[None, :, :rows, :columns].contiguous()
    return F.interpolate(cells, scale_factor=scale, mode="bilinear")[0, :, : size[0], : size[1]]


@dataclass(frozen=True)
class PanopticLabel:
    """Ground truth, a pseudo-label or a prediction: one id map and a table of segments.

    Id k + 1 marks the pixels of row k. `UNKNOWN` pixels are not background: they teach nothing.
    """

    ids: Tensor  # (H, W) int64
    classes: Tensor  # (K,) int64
    crowd: Tensor  # (K,) bool: several instances that were not told apart
    weights: Tensor  # (K,) float: each segment's factor in the loss
    probs: Tensor | None = None  # (K, C) class probabilities, in predictions
    confidence: Tensor | None = None  # (H, W) in 0..1, in predictions

    @classmethod
    def of(cls, ids: Tensor, classes: Tensor | Sequence[int], **fields: Tensor) -> PanopticLabel:
        """A label in which segments are not crowds and weigh 1, unless `fields` say so."""
        classes = torch.as_tensor(classes, dtype=torch.int64, device=ids.device)
        ones = torch.ones(len(classes), device=ids.device)
        return cls(ids.long(), classes, **{"crowd": ones == 0, "weights": ones, **fields})

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def size(self) -> Size:
        return self.ids.shape[0], self.ids.shape[1]

    def to(self, device: torch.device | str) -> PanopticLabel:
        return replace(self, **{k: v.to(device) for k, v in vars(self).items() if v is not None})

    def areas(self) -> Tensor:
        return torch.bincount(self.ids.flatten(), minlength=len(self) + 1)[1:]

    def scores(self) -> Tensor:
        """(K,) the probability of each segment's class; 1 for ground truth."""
        if self.probs is None:
            return torch.ones_like(self.weights)
        return self.probs.gather(1, self.classes[:, None])[:, 0]

    def paint(self, values: Tensor, unknown: float) -> Tensor:
        """(H, W) map in which each segment has its entry of the (K,) `values`."""
        return look_up(torch.cat([values.new_full((1,), unknown), values]), self.ids)

    def boxes(self) -> Tensor:
        """(K, 4) left, top, right and bottom edges in pixels. No segment may be empty."""
        height, width = self.size
        columns = self.ids.new_zeros((len(self) + 1, width), dtype=torch.uint8)
        rows = self.ids.new_zeros((len(self) + 1, height), dtype=torch.uint8)
        columns, rows = columns.scatter_(0, self.ids, 1)[1:], rows.scatter_(0, self.ids.T, 1)[1:]
        right, bottom = width - columns.flip(1).argmax(1), height - rows.flip(1).argmax(1)
        return torch.stack([columns.argmax(1), rows.argmax(1), right, bottom], 1)

    def warp(self, move: Callable[[Tensor], Tensor]) -> PanopticLabel:
        """Apply a geometric change to the maps, and drop the segments that it removes."""
        confidence = None if self.confidence is None else move(self.confidence)
        return replace(self, ids=move(self.ids), confidence=confidence).drop_empty()

    def resized(self, size: Size) -> PanopticLabel:
        return self if size == self.size else self.warp(lambda pixels: resample(pixels, size))

    def select(self, keep: Tensor) -> PanopticLabel:
        """Keep the rows where the (K,) `keep` is true. The others' pixels become unknown."""
        return self._regroup(keep, keep.cumsum(0) * keep)

    def drop_empty(self) -> PanopticLabel:
        return self.select(self.areas() > 0)

    def merge_stuff(self, isthing: Tensor) -> PanopticLabel:
        """Give each stuff class one segment: the row with the highest score takes the others in."""
        if not len(self):
            return self
        rows = torch.arange(len(self), device=self.ids.device)
        best_first = self.scores().argsort(descending=True, stable=True)
        rank = rows.new_full(isthing.shape, len(self) - 1)
        rank.scatter_reduce_(0, self.classes[best_first], rows, "amin")
        owner = torch.where(isthing[self.classes], rows, best_first[rank[self.classes]])
        keep = owner == rows
        return self._regroup(keep, keep.cumsum(0)[owner])

    def append(self, classes: Tensor) -> PanopticLabel:
        """Add one row per class, as yet without pixels, with weight and probability 1."""
        new = PanopticLabel.of(self.ids, classes)
        probs = self.probs
        if probs is not None:
            certain = probs.new_zeros(len(new), probs.shape[1]).scatter_(1, new.classes[:, None], 1)
            probs = torch.cat([probs, certain])
        return replace(
            self,
            classes=torch.cat([self.classes, new.classes]),
            crowd=torch.cat([self.crowd, new.crowd]),
            weights=torch.cat([self.weights, new.weights]),
            probs=probs,
        )

    def _regroup(self, keep: Tensor, new_ids: Tensor) -> PanopticLabel:
        if keep.all():
            return self
        return replace(
            self,
            ids=self.paint(new_ids, UNKNOWN),
            classes=self.classes[keep],
            crowd=self.crowd[keep],
            weights=self.weights[keep],
            probs=None if self.probs is None else self.probs[keep],
        )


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
