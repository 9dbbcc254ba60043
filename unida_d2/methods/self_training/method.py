"""Online self-training with a momentum teacher whose labels HMC calibrates (Eq. 9)."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ...data.loading.samples import SOURCE, TARGET, TARGET_LABELS, Batch, Sample
from ...data.loading.stages import Stage
from ...modeling import Network
from ...structures import PanopticLabel
from ..averaging import Averaging
from ..base import METHOD_REGISTRY, Losses, Outputs, target_losses, without_source_methods
from ..pseudo_labels import TeacherPrediction, confident_part, predict_pseudo_labels
from .calibrator import Calibration, Calibrator
from .confidence import MaskWeights
from .health import STRIDE, agreement, calibration_metrics, label_metrics
from .pasting import paste_source, paste_things
from .readiness import CHECKS, Readiness


@METHOD_REGISTRY.register(name="self_training")
class SelfTraining(Averaging):
    name = "teacher"
    makes_pseudo_labels = True
    isthing: Tensor
    dense_channels: Tensor

    @configurable
    def __init__(
        self,
        *,
        network: Network,
        ema_span: float,
        calibrator: Calibrator | None,
        score_threshold: float,
        weight: float = 1.0,
        confidence_weights: bool = False,
        point_threshold: float = 0.0,
        paste_share: float = 0.0,
        max_wait: float = 0.0,
        paste_labelled_share: float = 0.0,
    ) -> None:
        """`UDA.SELF_TRAINING` explains the arguments. Without a `calibrator` there is no HMC."""
        super().__init__(network=network, ema_span=ema_span)
        self.score_threshold, self.weight = score_threshold, weight
        self.point_threshold, self.paste_share = point_threshold, paste_share
        self.paste_labelled_share = paste_labelled_share
        self.register_buffer("isthing", torch.tensor(network.classes.isthing), persistent=False)
        self.register_buffer("dense_channels", network.dense_channels().clone(), persistent=False)
        self.calibrator = calibrator
        self.weigh = MaskWeights(len(self.isthing)) if confidence_weights else None
        self.readiness = Readiness(max_wait) if max_wait else None
        self.health: dict[str, Tensor] = {}

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        keys = cfg.UDA.SELF_TRAINING
        waits = cfg.UDA.TARGET_LABELS or len(without_source_methods(cfg)) < len(cfg.UDA.METHODS)
        return super().from_config(cfg, network) | {
            "calibrator": Calibrator(cfg, network) if cfg.UDA.HMC.STAGES else None,
            "score_threshold": keys.THRESHOLD,
            "weight": keys.WEIGHT,
            "confidence_weights": keys.CONFIDENCE_WEIGHTS,
            "point_threshold": keys.POINT_THRESHOLD,
            "paste_share": keys.PASTE_SHARE,
            "max_wait": keys.MAX_WAIT if waits else 0.0,
            "paste_labelled_share": keys.PASTE_LABELLED_SHARE,
        }

    @classmethod
    def required_streams(cls, cfg: CfgNode) -> set[str]:
        source_centroids = cfg.UDA.HMC.STAGES and cfg.UDA.HMC.CENTROIDS_FROM == SOURCE
        pastes = cfg.UDA.SELF_TRAINING.PASTE_SHARE
        return {SOURCE, TARGET} if (source_centroids and cfg.DATASETS.TRAIN) or pastes else {TARGET}

    def start_stage(self, network: Network, stage: Stage) -> None:
        super().start_stage(network, stage)
        self.health = {}
        if self.readiness:
            self.readiness.start(stage)
        if self.weigh:
            self.weigh.thresholds.zero_()
        if self.calibrator:
            self.calibrator.start(stage, lambda sample: self.predict([sample], stage.target)[0])

    @property
    def waiting(self) -> bool:
        return self.readiness is not None and not self.readiness.ready

    def predict(self, samples: Sequence[Sample], domain: str | None) -> list[TeacherPrediction]:
        images = [sample.uncropped for sample in samples]
        return predict_pseudo_labels(self.teacher, images, domain, self.score_threshold)

    def _calibrate(
        self, samples: Sequence[Sample], domain: str | None, update: bool
    ) -> list[Calibration]:
        pairs = zip(self.predict(samples, domain), samples, strict=True)
        if self.calibrator is None:
            return [Calibration({"teacher": prediction.label}) for prediction, _ in pairs]
        return [self.calibrator(prediction, sample, update) for prediction, sample in pairs]

    def intermediate_labels(self, sample: Sample, domain: str | None) -> dict[str, PanopticLabel]:
        (calibration,) = self._calibrate([sample], domain, update=False)
        first, *stages = calibration.steps
        labels = {f"HMC_{name}": calibration.label(name) for name in stages}
        return {first: calibration.label(first), **labels}

    def prepare(self, batch: Batch) -> Batch:
        if self.waiting:
            return batch
        samples = batch.samples[TARGET]
        calibrations = self._calibrate(samples, batch.domain, update=True)
        labels = [s.view.label(c.label()) for s, c in zip(samples, calibrations, strict=True)]
        if self.weigh:
            labels = self.weigh(labels)
        if self.point_threshold:
            labels = [confident_part(label, self.point_threshold) for label in labels]
        self.health = calibration_metrics([each.class_maps(STRIDE) for each in calibrations])
        self.health |= label_metrics(labels, self.teacher.classes)
        samples = [replace(s, label=label) for s, label in zip(samples, labels, strict=True)]
        if self.paste_share:
            pairs = zip(cycle(batch.samples[SOURCE]), samples)
            samples = [paste_source(*pair, self.paste_share, self.isthing) for pair in pairs]
        if self.paste_labelled_share and TARGET_LABELS in batch.samples:
            pairs = zip(cycle(batch.samples[TARGET_LABELS]), samples)
            samples = [paste_things(*x, self.paste_labelled_share, self.isthing) for x in pairs]
        return batch.with_samples(TARGET, samples)

    def streams_to_run(self, batch: Batch) -> Collection[str]:
        return () if self.waiting else (TARGET,)

    def losses(self, batch: Batch, outputs: Outputs) -> Losses:
        if self.waiting:
            return {}
        labels = batch.labels(TARGET)
        self.health["health/agreement"] = agreement(outputs[TARGET], labels, self.dense_channels)
        return target_losses(batch, outputs, self.weight)

    def metrics(self) -> dict[str, Tensor]:
        return self.health

    def finish_step(self, network: Network, stage: Stage) -> None:
        if self.readiness and self.waiting:
            self.follow(network, stage.momentum(1 / CHECKS))
            self.readiness.finish_step(self.teacher, network, stage)
            return
        super().finish_step(network, stage)
        if self.calibrator:
            self.calibrator.update(stage)
