"""Makes source pictures harder, as in ImageNet-C (Hendrycks and Dietterich, ICLR 2019)."""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

# Takes (H, W, 3) floats from 0 to 1, and a severity from 0 to 1.
_Degradation = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]
_SIDE = 400  # lengths in pixels are for a picture whose short side is this long


def _blur(pixels: np.ndarray, severity: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), 6 * severity * min(pixels.shape[:2]) / _SIDE)


def _noise(pixels: np.ndarray, severity: float, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(pixels + rng.normal(0, 0.2 * severity, pixels.shape))


def _haze(pixels: np.ndarray, severity: float, rng: np.random.Generator) -> np.ndarray:
    coarse = rng.uniform(0.6, 0.95, (4, 4)).astype(np.float32)
    density = severity**0.5 * cv2.resize(coarse, (pixels.shape[1], pixels.shape[0]))[..., None]
    return _noise(pixels + density * (0.8 - pixels), 0.05, rng)


def _darkness(pixels: np.ndarray, severity: float, rng: np.random.Generator) -> np.ndarray:
    return _noise(pixels ** (1 + severity) * (1 - 0.7 * severity), 0.15 * severity, rng)


def _solarization(pixels: np.ndarray, severity: float, rng: np.random.Generator) -> np.ndarray:
    return np.where(pixels > np.quantile(pixels, 1 - 0.8 * severity), 1 - pixels, pixels)


_KINDS: tuple[_Degradation, ...] = (_blur, _noise, _haze, _darkness, _solarization)
SEVERITIES = (0.0, 0.5, 1.0)


def severity_of(position: int) -> float:
    return SEVERITIES[position % len(SEVERITIES)]


def degrade(image: Tensor, position: int) -> Tensor:
    """Degrade a (3, H, W) uint8 image. Consecutive positions cycle through kinds and severities."""
    if not (severity := severity_of(position)):
        return image
    pixels = image.permute(1, 2, 0).contiguous().numpy().astype(np.float32) / 255
    pixels = _KINDS[position % len(_KINDS)](pixels, severity, np.random.default_rng(position))
    return torch.from_numpy((255 * pixels.clip(0, 1)).round().astype(np.uint8)).permute(2, 0, 1)
