"""MC-PanDA's mask-wide loss scaling (Martinović et al., ECCV 2024)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from ...structures import UNKNOWN, PanopticLabel
from ...utils import distributed
from ..pseudo_labels import confidence_of

_QUANTILE = 0.75
_STEP = 0.02  # of the thresholds towards a batch's values


class MaskWeights(nn.Module):
    """Weights a mask by the share of its pixels above its class's running confidence threshold."""

    thresholds: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("thresholds", torch.zeros(num_classes))

    def forward(self, labels: Sequence[PanopticLabel]) -> list[PanopticLabel]:
        """The weights have a mean of 1, as if the loss were divided by their sum."""
        highest, shares = torch.zeros_like(self.thresholds), []
        for label in labels:
            confidence = confidence_of(label)
            own = (confidence > 0) & (label.ids != UNKNOWN)
            rows, values = label.ids[own] - 1, confidence[own]
            areas = rows.bincount(minlength=len(label))
            above = rows[values >= self.thresholds[label.classes[rows]]]
            share = above.bincount(minlength=len(label)) / areas
            shares.append(share.nan_to_num(1))  # a mask that HMC added has no confidence
            ordered = values[(2 * rows + values.double()).argsort()]
            places = areas.cumsum(0) - areas + (_QUANTILE * areas).long()
            some = areas > 0
            highest.scatter_reduce_(0, label.classes[some], ordered[places[some]], "amax")
        seen = distributed.all_reduce_sum((highest > 0).float())
        self.thresholds.lerp_(
            distributed.all_reduce_sum(highest) / seen.clamp(min=1), _STEP * (seen > 0)
        )
        mean = torch.cat(shares).mean().clamp(min=1e-6)
        return [replace(x, weights=s / mean) for x, s in zip(labels, shares, strict=True)]
