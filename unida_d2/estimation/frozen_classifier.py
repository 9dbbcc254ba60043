"""A linear classifier on a frozen transformer's features, as a second opinion on each pixel.

Shapes: h x w patches, D features, C classes. Class number C stands for pixels without a class.
"""

import logging
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from ..methods.frozen_transformer import FrozenTransformer
from ..structures import PanopticLabel
from ..utils.errors import UserError, log_once

_MAX_PATCHES, _PATCH_PIXELS = 512, 8
_MAX_PIXELS = 2**15  # of a label that are compared
_RIDGE = 0.02


class FrozenEncoder:
    """Gives the features that HMC uses, at a lower resolution."""

    def __init__(self, cfg: CfgNode) -> None:
        keys = cfg.UDA.HMC.FROZEN
        self.transformer = FrozenTransformer(cfg, max_patches=_MAX_PATCHES)
        depth = self.transformer.depth
        self.blocks = sorted({min(max(1, block), depth) for block in keys.BLOCKS or [depth]})
        self.name = f"{keys.MODEL}, blocks {self.blocks}"

    def __call__(self, image: Tensor) -> Tensor:
        """Return (h, w, D) features, of which the last is a constant."""
        return F.pad(self.transformer(image, self.blocks, _PATCH_PIXELS).cpu(), (0, 1), value=1)


def load_encoder(cfg: CfgNode) -> FrozenEncoder | None:
    """Return None if the config uses no frozen features, or if they cannot be loaded."""
    if cfg.UDA.HMC.FEATURES != "frozen":
        return None
    try:
        return FrozenEncoder(cfg)
    except UserError as problem:
        log_once(f"PQ is estimated without frozen features: {problem}", logging.WARNING)
        return None


def fit_classifier(
    features: Sequence[Tensor], labels: Sequence[PanopticLabel], num_classes: int
) -> Tensor:
    """Return (D, C + 1) weights, by ridge regression on each class's share of a patch."""
    shares = []
    for patches, label in zip(features, labels, strict=True):
        planes = F.one_hot(_class_map(label, num_classes), num_classes + 1).permute(2, 0, 1)
        size = patches.shape[0], patches.shape[1]
        shares.append(F.adaptive_avg_pool2d(planes.float(), size).flatten(1).T)
    inputs = torch.cat([patches.flatten(0, 1) for patches in features])
    gram = (inputs.T @ inputs).double()
    gram += _RIDGE * gram.diag().mean() * torch.eye(len(gram))
    weights: Tensor = torch.linalg.solve(gram, (inputs.T @ torch.cat(shares)).double())
    return weights.float()


def overlap(weights: Tensor, features: Tensor, label: PanopticLabel) -> Tensor:
    """Return the (2, C) intersection and union of the classifier's classes with a label's."""
    count = weights.shape[1]
    predicted = _class_map(label, count - 1)
    scores = (features @ weights).permute(2, 0, 1)[None]
    second = F.interpolate(scores, predicted.shape, mode="bilinear")[0].max(0).indices
    table = (predicted * count + second).flatten().bincount(minlength=count**2).view(count, count)
    shared = table.diagonal()
    return torch.stack([shared, table.sum(0) + table.sum(1) - shared])[:, :-1].double()


def _class_map(label: PanopticLabel, num_classes: int) -> Tensor:
    classes = label.class_map(math.ceil(math.sqrt(label.ids.numel() / _MAX_PIXELS)))
    return classes.masked_fill(classes < 0, num_classes)
