"""The Hungarian panoptic loss, for any head that predicts one mask and class per query.

Shapes: L decoder layers, Q queries, K segments, M = min(Q, K) matches, P points, C classes.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ...structures import UNKNOWN, PanopticLabel, Size
from ...utils import distributed
from .points import Points

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LossWeights:
    """The keys of `MODEL.UNIDAFORMER.LOSS`. They weigh the losses and the matching cost alike."""

    classification: float = 2.0
    mask: float = 5.0
    dice: float = 5.0
    dense: float = 5.0
    box: float = 5.0
    giou: float = 2.0
    no_object: float = 0.1
    num_points: int = 4096

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "LossWeights":
        options = cfg.MODEL.UNIDAFORMER.LOSS
        return cls(
            classification=options.CLASS,
            mask=options.MASK,
            dice=options.DICE,
            dense=options.DENSE,
            box=options.BOX,
            giou=options.GIOU,
            no_object=options.NO_OBJECT,
            num_points=options.NUM_POINTS,
        )


@dataclass(frozen=True)
class Match:
    """The matched pairs of query and segment in each layer."""

    queries: Tensor  # (L, M)
    segments: Tensor  # (L, M)

    def pick(self, per_query: Tensor) -> Tensor:
        """(L, Q, D) -> (L, M, D)"""
        return per_query.take_along_dim(self.queries[..., None], 1)


@dataclass
class Queries(ABC):
    """A head's output for one image. Maps still have the batch's padding."""

    size: Size  # of the image
    class_logits: Tensor  # (L, Q, C + 1); the last class is "no object"
    dense_logits: Tensor  # (C, h, w) at the masks' stride
    has_fine_dense_logits: ClassVar[bool] = True  # fine enough to classify a small mask

    def class_probs(self) -> Tensor:
        """Return the last layer's (Q, C) probabilities, without that of "no object"."""
        return self.class_logits[-1].softmax(1)[:, :-1]

    @abstractmethod
    def mask_logits(self, queries: Tensor) -> Tensor:
        """Return the last layer's (n, h, w) mask logits for n query indices."""

    @abstractmethod
    def fraction_on(self, pixels: Tensor) -> Tensor:
        """Return the (Q,) fraction of each query's region in which the (H, W) `pixels` are true."""

    @abstractmethod
    def shape_cost(self, label: PanopticLabel, points: Points, weights: LossWeights) -> Tensor:
        """Return the (L, Q, K) matching cost, without the class term."""

    @abstractmethod
    def shape_losses(
        self, label: PanopticLabel, points: Points, match: Match, weights: LossWeights
    ) -> dict[str, Tensor]:
        """Return each loss as (L, M), or as (1, M) if only the last layer has it."""


def dice_loss(overlap: Tensor, predicted: Tensor, true: Tensor) -> Tensor:
    return 1 - (2 * overlap + 1) / (predicted + true + 1)


@dataclass(frozen=True)
class _Term:
    """One image's part of a loss. `count` ignores segment weights, so that they do not cancel."""

    total: Tensor
    count: float


class HungarianLoss:
    def __init__(self, weights: LossWeights) -> None:
        self.weights = weights
        self.warned = False

    def __call__(
        self, images: Sequence[Queries], labels: Sequence[PanopticLabel]
    ) -> dict[str, Tensor]:
        parts = [self._one_image(*pair) for pair in zip(images, labels, strict=True)]
        counts = [sum(part[name].count for part in parts) for name in parts[0]]
        divisors = distributed.normaliser(images[0].class_logits.new_tensor(counts))
        return {
            f"loss_{name}": torch.stack([part[name].total for part in parts]).sum() / divisor
            for name, divisor in zip(parts[0], divisors, strict=True)
        }

    def _one_image(self, image: Queries, label: PanopticLabel) -> dict[str, _Term]:
        if label.size != image.size:
            raise ValueError(f"a label of size {label.size} for an image of size {image.size}")
        label = label.to(image.class_logits.device)
        label = label.select(~label.crowd & (label.areas() > 0))
        points = Points.sample(label, self.weights.num_points if len(label) else 0)
        match = self._match(image, label, points)

        dense = F.cross_entropy(
            points.read(image.dense_logits), label.classes[points.rows], reduction="none"
        )
        dense = self.weights.dense * dense * label.weights[points.rows]
        terms = {
            "class": self._class_term(image, label, match),
            "dense": _Term(dense.sum(), self.weights.num_points),
        }
        for name, losses in image.shape_losses(label, points, match, self.weights).items():
            weights = label.weights[match.segments[-len(losses) :]]
            terms[name] = _Term((losses * weights).sum(), match.queries.shape[1])
        return terms

    @torch.no_grad()
    def _match(self, image: Queries, label: PanopticLabel, points: Points) -> Match:
        queries = image.class_logits.shape[1]
        if len(label) > queries and not self.warned:
            self.warned = True
            logger.warning(
                "An image has %d segments but the network has %d queries, so some are not learnt: "
                "raise MODEL.UNIDAFORMER.NUM_QUERIES",
                len(label),
                queries,
            )
        cost = -self.weights.classification * image.class_logits.softmax(-1)[..., label.classes]
        if len(label):
            cost += image.shape_cost(label, points, self.weights)
        costs = cost.cpu().numpy()
        if not np.isfinite(costs).all():
            raise FloatingPointError("the network's output is not finite")
        pairs = torch.from_numpy(np.array([linear_sum_assignment(c) for c in costs])).to(
            cost.device
        )
        return Match(pairs[:, 0], pairs[:, 1])

    def _class_term(self, image: Queries, label: PanopticLabel, match: Match) -> _Term:
        """An unmatched query that lies mostly on unknown pixels may be right, so it has no loss."""
        layers, queries, classes = image.class_logits.shape
        with torch.no_grad():
            supervised = (image.fraction_on(label.ids == UNKNOWN) <= 0.5) & bool(len(label))
        unmatched = (supervised * self.weights.no_object).expand(layers, queries)
        weights = unmatched.scatter(1, match.queries, label.weights[match.segments])
        truth = match.queries.new_full((layers, queries), classes - 1)
        truth.scatter_(1, match.queries, label.classes[match.segments])
        losses = -image.class_logits.log_softmax(-1).gather(2, truth[..., None])[..., 0]
        count = float(unmatched.scatter(1, match.queries, 1).sum()) / layers
        return _Term(self.weights.classification * (losses * weights).sum(), count)
