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

    Id k + 1 marks the pixels of row k. `UNKNOWN` pixels are not background: losses ignore them.
    """

    ids: Tensor  # (H, W) int64
    classes: Tensor  # (K,) int64
    crowd: Tensor  # (K,) bool: several instances in one segment
    weights: Tensor  # (K,) float: each segment's factor in the loss
    probs: Tensor | None = None  # (K, C) class probabilities, in predictions
    confidence: Tensor | None = None  # (H, W) in 0..1, in predictions; 0 at unknown pixels
    # A prediction's most likely class for unknown pixels: a map of the image at any resolution.
    fallback_classes: Tensor | None = None

    @classmethod
    def of(cls, ids: Tensor, classes: Tensor | Sequence[int], **fields: Tensor) -> PanopticLabel:
        """Make a label. Unless `fields` say otherwise, segments are not crowds and weigh 1."""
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
        """Return the (K,) probability of each segment's class, which is 1 for ground truth."""
        if self.probs is None:
            return torch.ones_like(self.weights)
        return self.probs.gather(1, self.classes[:, None])[:, 0]

    def paint(self, values: Tensor, unknown: float) -> Tensor:
        """Return an (H, W) map in which each segment has its entry of the (K,) `values`."""
        return look_up(torch.cat([values.new_full((1,), unknown), values]), self.ids)

    def boxes(self) -> Tensor:
        """Return the (K, 4) left, top, right and bottom edges. No segment may be empty."""
        height, width = self.size
        columns = self.ids.new_zeros((len(self) + 1, width), dtype=torch.uint8)
        rows = self.ids.new_zeros((len(self) + 1, height), dtype=torch.uint8)
        columns, rows = columns.scatter_(0, self.ids, 1)[1:], rows.scatter_(0, self.ids.T, 1)[1:]
        right, bottom = width - columns.flip(1).argmax(1), height - rows.flip(1).argmax(1)
        return torch.stack([columns.argmax(1), rows.argmax(1), right, bottom], 1)

    def warp(self, move: Callable[[Tensor], Tensor]) -> PanopticLabel:
        """Apply a geometric transform to the maps, and drop the segments that it removes."""
        confidence = None if self.confidence is None else move(self.confidence)
        moved = replace(self, ids=move(self.ids), confidence=confidence, fallback_classes=None)
        return moved.drop_empty()

    def resized(self, size: Size) -> PanopticLabel:
        return self if size == self.size else self.warp(lambda pixels: resample(pixels, size))

    def select(self, keep: Tensor) -> PanopticLabel:
        """Keep the rows where the (K,) `keep` is true. The others' pixels become unknown."""
        label = self._regroup(keep, keep.cumsum(0) * keep)
        if label is self or self.confidence is None:
            return label
        return replace(label, confidence=self.confidence.masked_fill(label.ids == UNKNOWN, 0))

    def mask_out(self, pixels: Tensor) -> PanopticLabel:
        """Make the pixels unknown at which the (H, W) `pixels` is true, and keep every row."""
        confidence = None if self.confidence is None else self.confidence.masked_fill(pixels, 0)
        return replace(self, ids=self.ids.masked_fill(pixels, UNKNOWN), confidence=confidence)

    def erase(self, pixels: Tensor) -> PanopticLabel:
        """Like `mask_out`, but drop the segments that are left without a pixel."""
        return self.mask_out(pixels).drop_empty()

    def class_map(self, stride: int = 1) -> Tensor:
        """Return the class of every `stride`-th pixel in each direction, or -1 if it is unknown."""
        table = torch.cat([self.classes.new_full((1,), -1), self.classes])
        return look_up(table, self.ids[::stride, ::stride])

    def drop_empty(self) -> PanopticLabel:
        keep = self.areas() > 0
        return self._regroup(keep, keep.cumsum(0) * keep)

    def merge_stuff(self, isthing: Tensor) -> PanopticLabel:
        """Merge the segments of each stuff class into the one with the highest score."""
        everything = torch.ones_like(self.crowd)
        new_ids, remains = number_segments(self.classes, self.scores(), everything, isthing)
        return self._regroup(remains, new_ids)

    def append(self, classes: Tensor) -> PanopticLabel:
        """Add one row without pixels for each of `classes`, with weight and probability 1."""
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


def number_segments(
    classes: Tensor, scores: Tensor, keep: Tensor, isthing: Tensor
) -> tuple[Tensor, Tensor]:
    """Drop the rows outside `keep`, and merge each stuff class into its highest-scoring row.

    Return each row's new id, and whether the row remains. `isthing` is (C,), and the other
    arguments and the results are (K,). It traces to ONNX.
    """
    if not classes.shape[0]:
        return classes, keep
    rows = torch.arange(classes.shape[0], device=classes.device)
    members = (torch.arange(isthing.shape[0], device=classes.device)[:, None] == classes) & keep
    best = torch.where(members, scores, -1).argmax(1)
    owners = torch.where(isthing[classes], rows, best[classes])
    remains = keep & (owners == rows)
    return remains.long().cumsum(0)[owners] * keep.long(), remains
