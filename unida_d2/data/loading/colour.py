"""Strong colour augmentation."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor

_LUMA = np.array([0.299, 0.587, 0.114])
_GREY_SHARE, _BLUR_SHARE = 0.2, 0.5
_AROUND_GREY = np.cross(np.eye(3), np.full(3, 3**-0.5))  # a quarter turn of the hue


def recolour(image: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """Change a (3, H, W) uint8 RGB image as `UDA.COLOUR.STRENGTH` describes, in one pass."""
    pixels = np.ascontiguousarray(image.permute(1, 2, 0).numpy())
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    saturation *= rng.random() >= _GREY_SHARE
    turn = rng.uniform(-1, 1) * strength * math.pi / 2
    grey = np.tile(_LUMA, (3, 1))
    hue = math.cos(turn) * np.eye(3) + math.sin(turn) * _AROUND_GREY
    matrix = contrast * (grey + saturation * hue @ (np.eye(3) - grey))
    offset = np.full((3, 1), (1 - contrast) * (_LUMA @ cv2.mean(pixels)[:3]))
    pixels = cv2.transform(pixels, brightness * np.hstack([matrix, offset]))
    if rng.random() < _BLUR_SHARE:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.1, 0.1 + 2.4 * strength))
    return torch.from_numpy(pixels).permute(2, 0, 1)
