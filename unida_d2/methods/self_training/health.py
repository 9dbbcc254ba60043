"""Metrics of self-training that need no target label. They stay on the device."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ...structures import Classes, NetworkOutput, PanopticLabel

STRIDE = 4  # every fourth row and column is enough to measure a share


def calibration_metrics(images: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Return the share of pixels that each HMC stage changes, from each image's class maps."""
    maps = {name: torch.cat([x[name].flatten() for x in images]) for name in images[0]}
    return {
        f"health/changed_by_{after}": (maps[before] != maps[after]).float().mean()
        for before, after in pairwise(maps)
    }


def label_metrics(labels: Sequence[PanopticLabel], classes: Classes) -> dict[str, Tensor]:
    """Return the pseudo-labels' coverage, their number of classes, and each class's share."""
    pixels = torch.cat([label.class_map(STRIDE).flatten() for label in labels]) + 1
    counts = pixels.new_zeros(len(classes.isthing) + 1)
    counts = counts.index_add_(0, pixels, torch.ones_like(pixels))[1:]
    shares = zip(classes.names, counts / counts.sum().clamp(min=1), strict=False)
    return {
        "pseudo_label_coverage": counts.sum() / len(pixels),
        "health/classes": counts.count_nonzero(),
        **{f"class_share/{name}": share for name, share in shares},
    }


@torch.no_grad()
def agreement(output: NetworkOutput, labels: Sequence[PanopticLabel], channels: Tensor) -> Tensor:
    """Return the share of labelled pixels on which the student's dense head agrees, or NaN.

    `channels` holds each class's channel in the dense logits.
    """
    counts = []
    for logits, label in zip(output.dense_logits()[0], labels, strict=True):
        classes = label.class_map(output.dense_stride)
        own = logits[:, : classes.shape[0], : classes.shape[1]].permute(1, 2, 0).max(2).indices
        known = classes >= 0
        counts.append(torch.stack([((own == channels[classes]) & known).sum(), known.sum()]))
    agreeing, labelled = torch.stack(counts).sum(0)
    return agreeing / labelled
