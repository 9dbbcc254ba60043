"""Confidence-regularised self-training, in its MRKLD form (Zou et al., ICCV 2019)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..data.loading.samples import Batch, TargetSample
from ..data.loading.stages import Stage
from ..modeling import Network
from ..structures import UNKNOWN, NetworkOutput, PanopticLabel
from .adversarial import mean
from .base import Method, fixed_copy, target_losses
from .pseudo_labels import teach
from .self_training.confidence import confidence_of, confident_part
from .self_training.health import class_map

_STRIDE = 4  # between the pixels that thresholds are taken from


class CRST(Method):
    """In each round a fixed copy labels the target, and each class keeps its surest pixels."""

    thresholds: Tensor
    steps: Tensor

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.keys, self.self_training = cfg.UDA.CRST, cfg.UDA.SELF_TRAINING
        self.labeller = fixed_copy(network)
        self.register_buffer("thresholds", torch.ones(len(network.classes.isthing)))
        self.register_buffer("steps", torch.tensor(0))

    def start_stage(self, network: Network, stage: Stage) -> None:
        self.steps.zero_()
        self._start_round(network, stage, self.keys.SHARES[0])

    def finish_step(self, network: Network, stage: Stage) -> None:
        shares = self.keys.SHARES
        if 0 < (ended := stage.parts_ended(int(self.steps.add_(1)), len(shares))) < len(shares):
            self._start_round(network, stage, shares[ended])

    def _start_round(self, network: Network, stage: Stage, share: float) -> None:
        self.labeller.copy_from(network)
        self.labeller.requires_grad_(False)
        classes, confidences = [], []
        for sample in stage.whole_targets(self.keys.IMAGES):
            (label,) = self._labels([sample], stage.target)
            classes.append(class_map(label, _STRIDE).flatten())
            confidences.append(confidence_of(label)[::_STRIDE, ::_STRIDE].flatten())
        found, sure = torch.cat(classes), torch.cat(confidences)
        for number in range(len(self.thresholds)):
            values = sure[found == number].sort(descending=True).values
            self.thresholds[number] = values[int(share * (len(values) - 1))] if len(values) else 0

    def _labels(self, samples: Sequence[TargetSample], domain: str | None) -> list[PanopticLabel]:
        wholes = [sample.teacher_image for sample in samples]
        return [x.label for x in teach(self.labeller, wholes, domain, self.self_training.THRESHOLD)]

    def prepare(self, batch: Batch) -> Batch:
        targets = []
        for sample, label in zip(
            batch.target, self._labels(batch.target, batch.domain), strict=True
        ):
            label = sample.view.label(label)
            label = confident_part(label, label.paint(self.thresholds[label.classes], 0))
            targets.append(replace(sample, label=label))
        return replace(batch, target=targets)

    def losses(
        self, batch: Batch, source: NetworkOutput, target: NetworkOutput
    ) -> dict[str, Tensor]:
        step = target.dense_stride
        known = torch.cat([x.ids[::step, ::step].flatten() for x in batch.target_labels()])
        spread = -target.cell_logits()[known != UNKNOWN].log_softmax(1).mean(1)
        smoothing = self.keys.WEIGHT * mean(spread)
        return target_losses(batch, target, self.self_training.WEIGHT) | {"loss_crst": smoothing}
