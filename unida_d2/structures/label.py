"""The panoptic label: one type for ground truth, pseudo-labels and predictions.

Shapes: H x W pixels, K segments, C classes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .resize import Size, look_up, resample

UNKNOWN = 0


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

    def erase(self, pixels: Tensor) -> PanopticLabel:
        """Make the pixels unknown at which the (H, W) `pixels` is true."""
        return replace(self, ids=self.ids.masked_fill(pixels, UNKNOWN)).drop_empty()

    def class_map(self, stride: int = 1) -> Tensor:
        """Return the class of every `stride`-th pixel in each direction, or -1 if it is unknown."""
        table = torch.cat([self.classes.new_full((1,), -1), self.classes])
        return look_up(table, self.ids[::stride, ::stride])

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
