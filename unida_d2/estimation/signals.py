"""What can be measured of a model's predictions without labels, for each of its C classes."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..evaluation.quality import Tally
from ..structures import PanopticLabel
from .frozen_classifier import overlap


@dataclass(frozen=True)
class Observation:
    """The predictions for one picture."""

    label: PanopticLabel
    second: PanopticLabel  # for its second view
    features: Tensor | None  # of the frozen transformer


@dataclass(frozen=True)
class Signals:
    """Each tensor is (C,). All but `segments` run from 0 to 1, and are 0 for a class not found."""

    pictures: int
    segments: Tensor
    consistency: Tensor  # PQ between the two views
    confidence: Tensor  # the mean score of the segments
    frozen: Tensor  # IoU with the frozen classifier; 1 without one


def measure(
    observations: Iterable[Observation], num_classes: int, classifier: Tensor | None
) -> Signals:
    tally, pictures = Tally(num_classes), 0
    segments, counted, scores = torch.zeros(3, num_classes, dtype=torch.float64)
    areas = torch.zeros(2, num_classes, dtype=torch.float64)
    for each in observations:
        pictures += 1
        tally.add(_without_void(each.label, num_classes), each.second)
        segments += each.label.classes.bincount(minlength=num_classes)
        for label in (each.label, each.second):
            counted += label.classes.bincount(minlength=num_classes)
            scores.index_add_(0, label.classes, label.scores().double().nan_to_num())
        if classifier is not None and each.features is not None:
            areas += overlap(classifier, each.features, each.label)
    matched, extra, missed, iou = tally.sums[:4, :-1]
    return Signals(
        pictures,
        segments,
        iou / (matched + (extra + missed) / 2 + 1),  # one more segment: few matches prove little
        scores / counted.clamp(min=1),
        torch.ones_like(iou) if classifier is None else areas[0] / areas[1].clamp(min=1),
    )


def true_quality(pairs: Iterable[tuple[PanopticLabel, PanopticLabel]], num_classes: int) -> Tensor:
    """Return each class's PQ from 0 to 1 over pairs of truth and prediction, or NaN if absent."""
    tally = Tally(num_classes)
    for truth, predicted in pairs:
        tally.add(truth, predicted)
    matched, extra, missed, iou = tally.sums[:4, :-1]
    return iou / (matched + (extra + missed) / 2)


def _without_void(label: PanopticLabel, num_classes: int) -> PanopticLabel:
    """PQ ignores a segment that lies on void, but here that is a disagreement."""
    ids = label.ids.masked_fill(label.ids == 0, len(label) + 1)
    return PanopticLabel.of(ids, [*label.classes.tolist(), num_classes])
