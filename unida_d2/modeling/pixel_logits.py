"""The loss and the prediction for per-pixel class logits."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..structures import PanopticLabel, Size, resample
from ..utils import distributed

IGNORE = -1
_VALUES_AT_ONCE = 2**23  # bounds memory whatever the number of classes


def pixel_loss(logits: Sequence[Tensor], labels: Sequence[PanopticLabel], table: Tensor) -> Tensor:
    """Return the cross-entropy of each image's (C, H, W) `logits`, weighted by segment.

    `table` maps a class to its channel. Crowds count, since their class is known. The loss is 0
    if no pixel is known.
    """
    total, count = logits[0].new_zeros(()), logits[0].new_zeros(())
    for image, label in zip(logits, labels, strict=True):
        truth = label.paint(table[label.classes], IGNORE)
        losses = F.cross_entropy(image[None], truth[None], ignore_index=IGNORE, reduction="none")
        total = total + (losses[0] * label.paint(label.weights, 0)).sum()
        count = count + (truth != IGNORE).sum()
    return total / distributed.normaliser(count)


def most_likely(
    logits: Tensor, enlarge: Callable[[Tensor], Tensor], size: Size
) -> tuple[Tensor, Tensor]:
    """Return each pixel's best channel of the (C, h, w) `logits` and its probability, at `size`."""
    scores = logits.float().log_softmax(0)
    best, channels = scores.new_full(size, -torch.inf), scores.new_zeros(size, dtype=torch.int64)
    step = max(1, _VALUES_AT_ONCE // best.numel())
    for first in range(0, len(scores), step):
        for channel, plane in enumerate(enlarge(scores[first : first + step]), first):
            channels.masked_fill_(plane > best, channel)
            torch.maximum(best, plane, out=best)
    return channels, best.exp_()


def channel_probabilities(logits: Tensor, channels: Tensor) -> Tensor:
    """Return a (C, C) table whose row c is the mean softmax where the (H, W) `channels` are c."""
    cells = resample(channels, (logits.shape[1], logits.shape[2])).flatten()
    probs = logits.float().softmax(0).flatten(1).T
    sums = (1e-3 * torch.eye(len(logits), device=logits.device)).index_add_(0, cells, probs)
    return sums / sums.sum(1, keepdim=True)
