"""Merges per-query masks into one panoptic label.

A pixel goes to the mask with the highest class score x mask probability among the masks that
contain it. To bound memory, `merge_queries` paints one mask at a time, and `traced_merge`, the
form for ONNX, one line of pixels.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ...structures import UNKNOWN, PanopticLabel, Size, look_up
from ...structures.label import number_segments
from ..traced import neighbour_cells
from ..traced_painting import traced_paint
from .loss import Queries
from .points import MASK_STRIDE
from .voting import MergeRules, vote

Window = tuple[slice, slice]


def merge_queries(image: Queries, size: Size, isthing: Tensor, rules: MergeRules) -> PanopticLabel:
    """Return the label of one image at `size`, with `probs` and `confidence`."""
    down, across = (_Axis(*sides, isthing.device) for sides in zip(image.size, size, strict=True))
    probs = image.class_probs()
    candidates = rules.is_candidate(probs).nonzero()[:, 0]
    probs, confidence = probs[candidates], probs.new_zeros(size)
    if not len(candidates):
        return PanopticLabel.of(confidence, candidates, probs=probs, confidence=confidence)
    probs, masks = vote(image, candidates, probs, [down.cells, across.cells], isthing, rules)
    scores, classes = probs.max(1)
    painted = rules.is_probable(scores).nonzero()[:, 0]
    classes, probs, scores = classes[painted], probs[painted], scores[painted]

    ids = classes.new_full(size, UNKNOWN, dtype=torch.int32)
    mask_areas, areas, claims = scores.new_zeros(3, len(painted))
    windows = []
    for row, (window, mask) in enumerate(_enlarge_in_windows(masks[painted], down, across)):
        # Sums and products of floats are several times faster on a CPU than masked writes.
        inside = mask.sign().clamp_(min=0)
        mask_areas[row] = inside.sum()
        claim, best = mask.sigmoid_().mul_(inside).mul_(scores[row]), confidence[window]
        wins = torch.gt(claim, best, out=inside).int().mul_(row + 1)
        torch.maximum(ids[window], wins, out=ids[window])
        torch.maximum(best, claim, out=best)
        windows.append(window)
    for row, window in enumerate(windows):
        won = torch.eq(ids[window], row + 1, out=torch.empty_like(ids[window])).float()
        areas[row] = won.sum()
        claims[row] = won.mul_(confidence[window]).sum()

    keep = rules.keeps(scores, isthing[classes], mask_areas, areas, claims)
    for row in (~keep).nonzero()[:, 0].tolist():
        confidence[windows[row]].masked_fill_(ids[windows[row]] == row + 1, 0)
    new_ids, remains = number_segments(classes, scores, keep, isthing)
    ids = look_up(torch.cat([new_ids.new_full((1,), UNKNOWN), new_ids]), ids)
    rows = remains.nonzero()[:, 0]
    return PanopticLabel.of(ids, classes[rows], probs=probs[rows], confidence=confidence)


def traced_merge(
    image: Queries, image_size: Tensor, size: Tensor, isthing: Tensor, rules: MergeRules
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the `ids`, `classes`, `scores` and `keep` of `TracedSegments`."""
    probs = image.class_probs()
    candidates = _rows_and_best(rules.is_candidate(probs), probs.sum(1))
    cells = (image_size + MASK_STRIDE - 1) // MASK_STRIDE
    probs, masks = vote(image, candidates, probs[candidates], cells, isthing, rules)
    scores, classes = probs.max(1)
    painted = _rows_and_best(rules.is_probable(scores), scores)
    scores, classes = scores[painted], classes[painted]

    ids, *sums = traced_paint(masks[painted], scores, MASK_STRIDE, image_size, size)
    keep = rules.keeps(scores, isthing[classes], *sums)
    return ids, classes, scores, keep


def _rows_and_best(wanted: Tensor, scores: Tensor) -> Tensor:
    """Return the indices of the `wanted` rows and of the best one, so that no tensor is empty."""
    return (wanted | (torch.arange(scores.shape[0]) == scores.argmax())).nonzero()[:, 0]


def _enlarge_in_windows(
    logits: Tensor, down: "_Axis", across: "_Axis"
) -> Iterator[tuple[Window, Tensor]]:
    """Yield for each mask a window that holds all its positive pixels, and its logits there."""
    logits = logits.contiguous()
    spans = zip(
        logits, down.spans(logits.amax(2) > 0), across.spans(logits.amax(1) > 0), strict=True
    )
    for cells, (rows, used), (columns, _) in spans:
        wide = across.sample(cells[used].T.contiguous(), columns, 0).T.contiguous()
        yield (rows, columns), down.sample(wide, rows, used.start)


class _Axis:
    """Interpolates along one axis as `structures.enlarge` does, for any range of pixels."""

    def __init__(self, old: int, new: int, device: torch.device) -> None:
        self.cells = math.ceil(old / MASK_STRIDE)
        self.before, self.after, fractions = neighbour_cells(old, new, MASK_STRIDE, device)
        self.fractions = fractions[:, None]

    def spans(self, positive: Tensor) -> list[tuple[slice, slice]]:
        """Return per row of (K, cells) flags: the pixels near a true cell, and the cells read."""
        first = positive.byte().argmax(1)
        last = torch.where(positive.any(1), self.cells - 1 - positive.flip(1).byte().argmax(1), -1)
        start = torch.searchsorted(self.after, first)
        stop = torch.searchsorted(self.before, last, right=True)
        bounds = torch.stack([start, stop, (first - 1).clamp(min=0), last + 2], 1).tolist()
        return [(slice(a, b), slice(c, d)) for a, b, c, d in bounds]

    def sample(self, rows: Tensor, pixels: slice, first: int) -> Tensor:
        """Interpolate at `pixels` between `rows`, which are the cells from `first` on."""
        before, after = (rows.index_select(0, x[pixels] - first) for x in (self.before, self.after))
        return before.lerp_(after, self.fractions[pixels])
