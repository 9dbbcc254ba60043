"""Measures of a model's predictions that need no labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import torch

from ..structures import PanopticLabel

_STRIDE = 4  # between the pixels that are counted
_HEALTHY, _COLLAPSED = 0.85, 0.5  # shares of a metric's peak
# Ignore a metric whose peak is below this value: a drop from so low a peak is no collapse.
_LOWEST_PEAK = {"coverage": 0.2, "variety": 0.5}
_DESCRIPTIONS = {
    "coverage": "the share of target pixels that the model labels",
    "variety": "the entropy of its classes on the target",
}


def health_metrics(labels: Iterable[PanopticLabel]) -> dict[str, float]:
    """Return the share of pixels that have a class, and the entropy of those classes."""
    pixels = torch.cat([label.class_map(_STRIDE).flatten() for label in labels])
    counts = pixels[pixels >= 0].bincount()
    coverage = float(counts.sum()) / len(pixels)
    variety = float(torch.special.entr(counts / counts.sum()).sum())
    return {"coverage": coverage, "variety": variety * (coverage >= _LOWEST_PEAK["coverage"])}


@dataclass(frozen=True)
class Health:
    state: Literal["healthy", "doubtful", "collapsed"]
    reason: str = ""


def assess_health(now: Mapping[str, float], peaks: Mapping[str, float]) -> Health:
    """Compare `health_metrics` with their highest values so far."""
    left = {name: now[name] / peak for name, peak in peaks.items() if peak >= _LOWEST_PEAK[name]}
    for name, share in left.items():
        if share < _COLLAPSED:
            fall = f"from {peaks[name]:.2f} to {now[name]:.2f}"
            return Health("collapsed", f"{_DESCRIPTIONS[name]} fell {fall}")
    return Health("healthy" if min(left.values(), default=1) >= _HEALTHY else "doubtful")
