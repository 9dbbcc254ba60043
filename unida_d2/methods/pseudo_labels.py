"""Pseudo-labels that a frozen teacher predicts on uncropped target images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from ..modeling import Network
from ..structures import UNKNOWN, NetworkOutput, PanopticLabel


@dataclass(frozen=True)
class TeacherPrediction:
    label: PanopticLabel
    output: NetworkOutput  # for this picture alone
    network: Network

    @property
    def features(self) -> Tensor:
        return self.output.features()[0].float()

    def missed_things(self, probability: float) -> Tensor:
        """Return the (H, W) unknown pixels that are things with more than this probability."""
        logits, size = self.output.dense_logits()[0][0].float(), self.label.size
        channels = self.network.dense_channels()[torch.tensor(self.network.classes.isthing)]
        things = logits.softmax(0)[channels.unique()].sum(0, keepdim=True)
        likely = self.output.enlarge(things, size, size)[0] > probability
        return likely & (self.label.ids == UNKNOWN)


@torch.no_grad()
def predict_pseudo_labels(
    teacher: Network, images: Sequence[Tensor], domain: str | None, threshold: float
) -> list[TeacherPrediction]:
    """Only images of one size share a forward pass, so none is padded."""
    predictions = []
    with teacher.use_domain(domain) as memory:
        for _, group in groupby(images, lambda image: image.shape):
            output = teacher.run(list(group), memory)
            for i, label in enumerate(output.predict(threshold=threshold)):
                if label.probs is None:  # from a head that gives none
                    probs = F.one_hot(label.classes, teacher.num_classes).float()
                    label = replace(label, probs=probs)
                predictions.append(TeacherPrediction(label, output[i : i + 1], teacher))
    return predictions


def confidence_of(label: PanopticLabel) -> Tensor:
    """Return the (H, W) confidence. It is 0 where the teacher had no mask, even if HMC has one."""
    return label.paint(label.scores(), 0) if label.confidence is None else label.confidence


def confident_part(label: PanopticLabel, threshold: float | Tensor) -> PanopticLabel:
    """Make the pixels unknown that the teacher labelled with a confidence below `threshold`."""
    confidence = confidence_of(label)
    return label.erase((confidence > 0) & (confidence < threshold))
