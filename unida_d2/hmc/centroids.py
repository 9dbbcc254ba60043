"""Class centroids in feature space (Eq. 5 and 6), and similarity to them (Eq. 4).

Shapes: N feature vectors, D channels, C classes.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ..structures import PanopticLabel, resample
from ..utils import distributed
from .tables import mask_means

Examples = tuple[Tensor, Tensor]  # (N, D) vectors and their (N,) classes
DISTANCES = ("mahalanobis", "l1")
_RIDGE = 0.05  # of the mean variance, added to the covariance's diagonal


def class_examples(label: PanopticLabel, features: Tensor, per_mask: bool) -> Examples:
    """Return the mean of the (D, h, w) `features` in each mask, or each labelled cell's vector."""
    if per_mask:
        label = label.drop_empty()
        return mask_means(label, features), label.classes
    rows = resample(label.ids, (features.shape[1], features.shape[2])).flatten() - 1
    return features.flatten(1).T[rows >= 0], label.classes[rows[rows >= 0]]


class Centroids(nn.Module):
    means: Tensor  # (C, D)
    counts: Tensor  # (C,) the number of initial examples; 0 for a class never seen
    precision: Tensor  # (D, D) inverse of the within-class covariance, shared by all classes

    def __init__(self, num_classes: int, width: int, distance: str = "mahalanobis") -> None:
        super().__init__()
        self.distance = distance
        self.register_buffer("means", torch.zeros(num_classes, width))
        self.register_buffer("counts", torch.zeros(num_classes))
        self.register_buffer("precision", torch.eye(width))

    @property
    def seen(self) -> Tensor:
        return self.counts > 0

    def start(self, batches: Iterable[Examples]) -> None:
        """Eq. 5: set each centroid to the mean of its class's examples in all processes."""
        sums, counts, products = (
            torch.zeros_like(b).double() for b in (self.means, self.counts, self.precision)
        )
        for vectors, classes in batches:
            vectors = vectors.double()
            sums.index_add_(0, classes, vectors)
            counts += classes.bincount(minlength=len(counts))
            products += vectors.T @ vectors
        for part in (sums, counts, products):
            distributed.all_reduce_sum(part)
        means = sums / counts.clamp(min=1)[:, None]
        covariance = (products - means.T @ sums) / counts.sum().clamp(min=1)
        covariance.diagonal().add_((_RIDGE * covariance.diagonal().mean()).clamp(min=1e-6))
        self.means.copy_(means)
        self.counts.copy_(counts)
        self.precision.copy_(covariance.inverse())

    def update(self, vectors: Tensor, classes: Tensor, momentum: float) -> None:
        """Eq. 6: update the classes that have examples. A new class starts at their mean."""
        counts = distributed.all_reduce_sum(classes.bincount(minlength=len(self.counts)))
        sums = distributed.all_reduce_sum(
            torch.zeros_like(self.means).index_add_(0, classes, vectors)
        )
        means = sums / counts.clamp(min=1)[:, None]
        self.means.lerp_(means, (torch.where(self.seen, 1 - momentum, 1.0) * (counts > 0))[:, None])
        self.counts.copy_(torch.where(self.seen, self.counts, counts))

    def scores(self, vectors: Tensor) -> Tensor:
        """Return the (N, C) logits of Eq. 4, which are minus infinity for a class never seen."""
        if self.distance == "l1":
            return -torch.cdist(vectors, self.means, p=1).masked_fill_(~self.seen, math.inf)
        # The log prior minus half the squared Mahalanobis distance, up to a constant per vector.
        weights = self.means @ self.precision
        return torch.addmm(
            self.counts.log() - (weights * self.means).sum(1) / 2, vectors, weights.T
        )
