"""Online self-training with a momentum teacher whose labels HMC calibrates (Eq. 9)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...data.loading.samples import Batch, TargetSample
from ...data.loading.stages import Stage
from ...modeling import Network
from ...structures import NetworkOutput, PanopticLabel
from ..averaging import Averaging
from ..base import target_losses
from ..pseudo_labels import TeacherPrediction, teach
from .calibrator import Calibrator
from .confidence import MaskWeights, confident_part
from .health import Health
from .pasting import paste_source


class SelfTraining(Averaging):
    name = "teacher"
    isthing: Tensor

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__(cfg, network)
        self.register_buffer("isthing", torch.tensor(network.classes.isthing), persistent=False)
        self.calibrator = Calibrator(cfg, network) if cfg.UDA.HMC.STAGES else None
        self.weigh = MaskWeights(len(self.isthing)) if self.keys.CONFIDENCE_WEIGHTS else None
        self.health = Health(network.classes.names, network.dense_channels())

    def start_stage(self, network: Network, stage: Stage) -> None:
        super().start_stage(network, stage)
        if self.weigh:
            self.weigh.thresholds.zero_()
        if self.calibrator:
            self.calibrator.start(stage, lambda image: self._teach([image], stage.target)[0])

    def intermediate_labels(
        self, sample: TargetSample, domain: str | None
    ) -> dict[str, PanopticLabel]:
        (teacher, first), *stages = self._label([sample], domain, learn=False)[0].items()
        return {teacher: first} | {f"HMC_{name}": label for name, label in stages}

    def _label(
        self, samples: Sequence[TargetSample], domain: str | None, learn: bool
    ) -> list[dict[str, PanopticLabel]]:
        """Per picture: the teacher's label, and then that after each stage of HMC."""
        lessons = self._teach([sample.teacher_image for sample in samples], domain)
        return [
            {"teacher": taught.label}
            | (self.calibrator(taught, sample, learn) if self.calibrator else {})
            for sample, taught in zip(samples, lessons, strict=True)
        ]

    def prepare(self, batch: Batch) -> Batch:
        labels = []
        for sample, steps in zip(
            batch.target, self._label(batch.target, batch.domain, learn=True), strict=True
        ):
            self.health.see_calibration(steps)
            labels.append(sample.view.label(list(steps.values())[-1]))
        if self.weigh:
            labels = self.weigh(labels)
        if self.keys.POINT_THRESHOLD:
            labels = [confident_part(label, self.keys.POINT_THRESHOLD) for label in labels]
        self.health.see_labels(labels)
        targets = [replace(s, label=label) for s, label in zip(batch.target, labels, strict=True)]
        if share := self.keys.PASTE_SHARE:
            pairs = zip(batch.source, targets, strict=True)
            targets = [paste_source(*pair, share, self.isthing) for pair in pairs]
        return replace(batch, target=targets)

    def losses(
        self, batch: Batch, source: NetworkOutput, target: NetworkOutput
    ) -> dict[str, Tensor]:
        self.health.see_student(target, batch.target_labels())
        return target_losses(batch, target, self.keys.WEIGHT)

    def finish_step(self, network: Network, stage: Stage) -> None:
        super().finish_step(network, stage)
        if self.calibrator:
            self.calibrator.update(stage)

    def _teach(self, images: Sequence[Tensor], domain: str | None) -> list[TeacherPrediction]:
        return teach(self.teacher, images, domain, self.keys.THRESHOLD)
