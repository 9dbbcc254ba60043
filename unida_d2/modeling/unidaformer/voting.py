"""What the queries and the per-pixel classifier agree on, before masks compete for pixels.

It traces to ONNX at any size. Shapes: Q queries, h x w cells, C classes.
"""

import torch
from detectron2.config import CfgNode
from torch import Tensor

from .loss import Queries

_FLOOR = 1e-4  # of a class's probability under the per-pixel classifier, which thus has no veto


def is_candidate(probs: Tensor, threshold: float) -> Tensor:
    """(Q,) whether a query is worth drawing. Two at half the threshold may be one object."""
    return probs.sum(1) > threshold / 2


def vote(
    image: Queries, drawn: Tensor, cells: Tensor | list[int], isthing: Tensor, keys: CfgNode
) -> tuple[Tensor, Tensor]:
    """(Q, C) probabilities and (Q, h, w) mask logits of the queries `drawn`. `cells` is h and w.

    Queries that drew one thing are pooled in the most probable of them. The others, and those
    with a vague mask, are left with probabilities of 0.
    """
    probs = image.class_probs()[drawn]
    masks = image.mask_logits(drawn)[:, : cells[0], : cells[1]]
    if not keys.VOTE:
        return probs, masks
    logits = masks.flatten(1)
    held = logits.sign().clamp(min=0)
    areas = held.sum(1)
    if image.dense_is_fine and keys.LOSS.DENSE and keys.DENSE_VOTE_WEIGHT:
        dense = image.dense_logits[:, : cells[0], : cells[1]].float().flatten(1)
        seen = held @ dense.T.softmax(1) / areas[:, None].clamp(min=1)
        joint = probs ** (1 - keys.DENSE_VOTE_WEIGHT) * (seen + _FLOOR) ** keys.DENSE_VOTE_WEIGHT
        probs = joint * (probs.sum(1) / joint.sum(1).clamp(min=1e-12))[:, None]
    sharp = (logits.sigmoid() * held).sum(1) > keys.MASK_THRESHOLD * areas
    probs = probs * sharp.float()[:, None]

    scores, classes = probs.max(1)
    rows, things = torch.arange(scores.shape[0], device=scores.device), isthing[classes]
    shared = held @ held.T
    alike = shared >= keys.DUPLICATE_IOU * (areas[:, None] + areas - shared)
    alike = ((alike & things & things[:, None]) | (rows == rows[:, None])).float()
    says = alike * scores
    pooled = alike @ probs * (says.argmax(1) == rows).float()[:, None]
    mean = says / says.sum(1, keepdim=True).clamp(min=1e-12) @ logits
    return pooled / pooled.sum(1, keepdim=True).clamp(min=1), mean.view_as(masks)
