"""Confidence-regularised self-training, in its MRKLD form (Zou et al., ICCV 2019)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ..data.loading.samples import TARGET, Batch, Sample
from ..data.loading.stages import Stage
from ..modeling import Network
from ..structures import UNKNOWN, PanopticLabel
from .base import (
    METHOD_REGISTRY,
    Losses,
    Method,
    Outputs,
    frozen_copy,
    mean_or_zero,
    target_losses,
    update_copy,
)
from .pseudo_labels import confidence_of, confident_part, predict_pseudo_labels

_STRIDE = 4  # between the pixels that thresholds are taken from


@METHOD_REGISTRY.register(name="crst")
class CRST(Method):
    """In each round a frozen copy labels the target. Each class keeps its most confident pixels."""

    makes_pseudo_labels = True
    thresholds: Tensor

    @configurable
    def __init__(
        self,
        *,
        network: Network,
        shares: Sequence[float],
        images: int,
        regulariser_weight: float,
        score_threshold: float,
        weight: float,
    ) -> None:
        super().__init__()
        self.shares, self.images, self.regulariser_weight = shares, images, regulariser_weight
        self.score_threshold, self.weight = score_threshold, weight
        self.labeller = frozen_copy(network)
        self.register_buffer("thresholds", torch.ones(len(network.classes.isthing)))
        self.step = 0  # of the last batch

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        return {
            "network": network,
            "shares": cfg.UDA.CRST.SHARES,
            "images": cfg.UDA.CRST.IMAGES,
            "regulariser_weight": cfg.UDA.CRST.WEIGHT,
            "score_threshold": cfg.UDA.SELF_TRAINING.THRESHOLD,
            "weight": cfg.UDA.SELF_TRAINING.WEIGHT,
        }

    @classmethod
    def required_streams(cls, cfg: CfgNode) -> set[str]:
        return {TARGET}

    def start_stage(self, network: Network, stage: Stage) -> None:
        self._start_round(network, stage, self.shares[0])

    def finish_step(self, network: Network, stage: Stage) -> None:
        ended = stage.parts_ended(self.step + 1 - stage.steps.start, len(self.shares))
        if 0 < ended < len(self.shares):
            self._start_round(network, stage, self.shares[ended])

    def _start_round(self, network: Network, stage: Stage, share: float) -> None:
        update_copy(self.labeller, network)
        class_maps, confidence_maps = [], []
        for sample in stage.streams[TARGET].uncropped(self.images):
            (label,) = self._labels([sample], stage.target)
            class_maps.append(label.class_map(_STRIDE).flatten())
            confidence_maps.append(confidence_of(label)[::_STRIDE, ::_STRIDE].flatten())
        classes, confidences = torch.cat(class_maps), torch.cat(confidence_maps)
        for number in range(len(self.thresholds)):
            values = confidences[classes == number].sort(descending=True).values
            self.thresholds[number] = values[int(share * (len(values) - 1))] if len(values) else 0

    def _labels(self, samples: Sequence[Sample], domain: str | None) -> list[PanopticLabel]:
        images = [sample.uncropped for sample in samples]
        found = predict_pseudo_labels(self.labeller, images, domain, self.score_threshold)
        return [prediction.label for prediction in found]

    def prepare(self, batch: Batch) -> Batch:
        self.step, samples, labelled = batch.step, batch.samples[TARGET], []
        for sample, label in zip(samples, self._labels(samples, batch.domain), strict=True):
            label = sample.view.label(label)
            label = confident_part(label, label.paint(self.thresholds[label.classes], 0))
            labelled.append(replace(sample, label=label))
        return batch.with_samples(TARGET, labelled)

    def losses(self, batch: Batch, outputs: Outputs) -> Losses:
        step = outputs[TARGET].dense_stride
        ids = torch.cat([label.ids[::step, ::step].flatten() for label in batch.labels(TARGET)])
        from_uniform = -outputs[TARGET].cell_logits()[ids != UNKNOWN].log_softmax(1).mean(1)
        regulariser = self.regulariser_weight * mean_or_zero(from_uniform)
        return target_losses(batch, outputs, self.weight) | {"loss_crst": regulariser}
