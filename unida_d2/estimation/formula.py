"""From signals to PQ: a weighted product of the signals, scaled for each of the C classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .signals import Signals

_SMALL_IOU = 0.02  # keeps the ratio of two small IoUs near 1
_SHRINKAGE = 0.15  # of a class's factor towards that of all classes
_POWERS = (1.0, 1.5, 2.0, 3.0)
_POWER_GAIN = 0.05  # a higher power is chosen only if it lowers the error by more than this


class Exponents(NamedTuple):
    """The weight of each signal. `benchmarks/estimate.py` compares other values."""

    consistency: float = 0.5
    confidence: float = 2.0
    frozen: float = 0.5


@dataclass(frozen=True)
class Formula:
    exponents: Sequence[float]
    frozen_reference: list[float]  # (C,): the frozen signal on unchanged source pictures
    power: float
    factors: list[float]  # (C,)
    error: float  # RMS error of PQ, from 0 to 1, over the groups of pictures that it was fitted to

    def __call__(self, signals: Signals) -> Tensor:
        """Return each class's PQ, from 0 to 1."""
        product = _product(signals, self.exponents, torch.tensor(self.frozen_reference))
        return (torch.tensor(self.factors) * product**self.power).clamp(max=1)


def fit_formula(
    groups: Sequence[Signals], truths: Sequence[Tensor], exponents: Sequence[float] = Exponents()
) -> Formula:
    """Fit to the (C,) true PQ of groups of pictures. The first group is not degraded."""
    truth, reference = torch.stack(list(truths)), groups[0].frozen
    present, truth = ~truth.isnan(), truth.nan_to_num()
    products = torch.stack([_product(x, exponents, reference) for x in groups]) * present

    def fit(power: float) -> Formula:
        values = products**power
        common = truth.sum() / values.sum().clamp(min=1e-12)
        prior = (_SHRINKAGE * values.max()).clamp(min=1e-12)
        factors = (truth.sum(0) + common * prior) / (values.sum(0) + prior)
        errors = ((factors * values).clamp(max=1) - truth).sum(1) / present.sum(1).clamp(min=1)
        error = math.sqrt(errors.square().mean())
        return Formula(list(exponents), reference.tolist(), power, factors.tolist(), error)

    fits = list(map(fit, _POWERS))
    return next(x for x in fits if x.error <= min(y.error for y in fits) + _POWER_GAIN)


def _product(signals: Signals, exponents: Sequence[float], reference: Tensor) -> Tensor:
    """The frozen classifier is coarse, so it can lower the product but never raise it.

    A class on which it did not agree in the source takes the mean of the other classes.
    """
    frozen = ((signals.frozen + _SMALL_IOU) / (reference + _SMALL_IOU)).clamp(max=1)
    if (known := (reference > 0) & (signals.segments > 0)).any():
        frozen = torch.where(reference > 0, frozen, frozen[known].mean())
    values = torch.stack([signals.consistency, signals.confidence, frozen])
    return (values ** values.new_tensor(exponents)[:, None]).prod(0) * (signals.segments > 0)
