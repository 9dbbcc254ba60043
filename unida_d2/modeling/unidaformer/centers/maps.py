"""What the `centers` head predicts at each cell.

A cell's vector holds C class logits, the logit that it is a thing's centre, and the logarithms of
its offsets to the left, top, right and bottom of its thing's box.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ....structures import Size

THING_CHANNELS = 5
_UNIT = 16  # pixels of an offset whose logarithm is 0


class CellMaps(NamedTuple):
    """The head's output for one image."""

    size: Size  # of the image
    maps: Tensor  # (C + 5, h, w), with the batch's padding


def split(vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split (N, C + 5) vectors into class logits, (N,) centre logits and offsets in pixels."""
    offsets = _UNIT * vectors[:, 1 - THING_CHANNELS :].clamp(-4, 6).exp()
    return vectors[:, :-THING_CHANNELS], vectors[:, -THING_CHANNELS], offsets


def boxes_around(x: Tensor, y: Tensor, offsets: Tensor) -> Tensor:
    """Return the (N, 4) left, top, right and bottom edges that points have at these offsets."""
    places = torch.stack([x, y], 1)
    return torch.cat([places - offsets[:, :2], places + offsets[:, 2:]], 1)
