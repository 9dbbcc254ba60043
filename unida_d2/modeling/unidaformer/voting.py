"""The rules that decide which queries become segments. They all trace to ONNX at any size.

Shapes: Q queries, h x w cells, C classes.
"""

from dataclasses import dataclass

import torch
from detectron2.config import CfgNode
from torch import Tensor

from .loss import Queries

_MIN_DENSE_PROB = 1e-4  # keeps the per-pixel classifier from ruling a class out


@dataclass(frozen=True)
class MergeRules:
    """The keys of `MODEL.UNIDAFORMER` with the same names."""

    vote: bool = True
    dense_vote_weight: float = 0.5
    duplicate_iou: float = 0.5
    score_threshold: float = 0.3
    overlap_threshold: float = 0.5
    mask_threshold: float = 0.85

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "MergeRules":
        options = cfg.MODEL.UNIDAFORMER
        return cls(
            vote=options.VOTE,
            # Without its loss, the per-pixel classifier is untrained.
            dense_vote_weight=options.DENSE_VOTE_WEIGHT if options.LOSS.DENSE else 0,
            duplicate_iou=options.DUPLICATE_IOU,
            score_threshold=options.SCORE_THRESHOLD,
            overlap_threshold=options.OVERLAP_THRESHOLD,
            mask_threshold=options.MASK_THRESHOLD,
        )

    def is_candidate(self, probs: Tensor) -> Tensor:
        """Return which queries need a mask. Two at half the threshold may add up to one object."""
        return probs.sum(1) > self.score_threshold / 2

    def is_probable(self, scores: Tensor) -> Tensor:
        """Return which queries compete for pixels after the vote."""
        return scores > self.score_threshold

    def keeps(
        self, scores: Tensor, isthing: Tensor, mask_areas: Tensor, areas: Tensor, claims: Tensor
    ) -> Tensor:
        """Return which queries become segments. Each argument has one entry per query.

        `areas` counts the pixels that a query won. `claims` sums their score x mask probability.
        """
        unoccluded = (areas >= self.overlap_threshold * mask_areas) | ~isthing
        confident = claims > self.mask_threshold * areas * scores
        return self.is_probable(scores) & unoccluded & confident


def vote(
    image: Queries,
    queries: Tensor,
    probs: Tensor,
    cells: Tensor | list[int],
    isthing: Tensor,
    rules: MergeRules,
) -> tuple[Tensor, Tensor]:
    """Return refined (Q, C) class probabilities and (Q, h, w) mask logits for some queries.

    `queries` are their indices, `probs` their probabilities so far, and `cells` is h and w.
    The probabilities are combined with the per-pixel classifier's. Duplicates of one thing are
    pooled in the most probable of them. The other duplicates, and queries with a low mean mask
    probability, get probabilities of 0.
    """
    masks = image.mask_logits(queries)[:, : cells[0], : cells[1]]
    if not rules.vote:
        return probs, masks
    logits = masks.flatten(1)
    inside = logits.sign().clamp(min=0)
    areas = inside.sum(1)
    if image.has_fine_dense_logits and (weight := rules.dense_vote_weight):
        dense = image.dense_logits[:, : cells[0], : cells[1]].float().flatten(1)
        dense_probs = inside @ dense.T.softmax(1) / areas[:, None].clamp(min=1)
        joint = probs ** (1 - weight) * (dense_probs + _MIN_DENSE_PROB) ** weight
        probs = joint * (probs.sum(1) / joint.sum(1).clamp(min=1e-12))[:, None]
    confident = (logits.sigmoid() * inside).sum(1) > rules.mask_threshold * areas
    probs = probs * confident.float()[:, None]

    scores, classes = probs.max(1)
    rows, things = torch.arange(scores.shape[0], device=scores.device), isthing[classes]
    overlaps = inside @ inside.T
    duplicates = overlaps >= rules.duplicate_iou * (areas[:, None] + areas - overlaps)
    duplicates = ((duplicates & things & things[:, None]) | (rows == rows[:, None])).float()
    weights = duplicates * scores
    pooled = duplicates @ probs * (weights.argmax(1) == rows).float()[:, None]
    mean = weights / weights.sum(1, keepdim=True).clamp(min=1e-12) @ logits
    return pooled / pooled.sum(1, keepdim=True).clamp(min=1), mean.view_as(masks)
