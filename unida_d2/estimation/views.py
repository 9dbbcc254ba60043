"""Predicts on two views of a picture."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..inference.predictor import Predictor
from ..structures import PanopticLabel, Size

_SCALE = 0.75


def second_view(image: Tensor) -> Tensor:
    """Return a (3, H, W) uint8 image mirrored and smaller."""
    size = [max(1, round(n * _SCALE)) for n in image.shape[1:]]
    smaller = F.interpolate(image[None].float(), size, mode="bilinear", antialias=True)[0]
    return smaller.round().to(torch.uint8).flip(2)


def predict_views(
    predictor: Predictor, image: Tensor, size: Size, domain: str | None
) -> tuple[PanopticLabel, PanopticLabel]:
    """Return the prediction for `image` and that for its second view, aligned and at `size`."""
    first, second = (predictor.run([x], [size], domain)[0] for x in (image, second_view(image)))
    return first.to("cpu"), second.to("cpu").warp(lambda pixels: pixels.flip(1))
