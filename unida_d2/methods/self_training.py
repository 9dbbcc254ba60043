"""Online self-training with a momentum teacher whose labels HMC calibrates (Eq. 9)."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..data.samples import Batch, TargetSample
from ..data.stages import Stage
from ..modeling import Network
from ..structures import NetworkOutput, PanopticLabel
from .base import Method
from .calibrator import Calibrator
from .health import Health


class SelfTraining(Method):
    started: Tensor

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.keys = cfg.UDA.SELF_TRAINING
        self.teacher = copy.deepcopy(network).requires_grad_(False).eval()
        self.calibrator = Calibrator(cfg, network) if cfg.UDA.HMC.STAGES else None
        self.register_buffer("started", torch.tensor(False))
        self.health = Health(network.classes.names, network.dense_channels())

    def train(self, mode: bool = True) -> "SelfTraining":
        return super().train(False)  # the teacher has no dropout, and its statistics only follow

    def start_stage(self, network: Network, stage: Stage) -> None:
        self.teacher.copy_from(network)
        self.teacher.requires_grad_(False)
        self.started.fill_(True)
        if self.calibrator:
            self.calibrator.start(stage, lambda image: self._teach([image], stage.target)[0])

    def explain(self, sample: TargetSample, domain: str | None) -> dict[str, PanopticLabel]:
        (teacher, first), *stages = self._label([sample], domain, learn=False)[0].items()
        return {teacher: first} | {f"HMC_{name}": label for name, label in stages}

    def _label(
        self, samples: Sequence[TargetSample], domain: str | None, learn: bool
    ) -> list[dict[str, PanopticLabel]]:
        """Per picture: the teacher's label, and then that after each stage of HMC."""
        taught = self._teach([sample.whole for sample in samples], domain)
        return [
            {"teacher": label}
            | (self.calibrator(label, sample, features, learn) if self.calibrator else {})
            for sample, (label, features) in zip(samples, taught, strict=True)
        ]

    def prepare(self, batch: Batch) -> Batch:
        labels = []
        for sample, steps in zip(
            batch.target, self._label(batch.target, batch.domain, learn=True), strict=True
        ):
            self.health.see_calibration(steps)
            labels.append(sample.view.label(list(steps.values())[-1]))
        self.health.see_labels(labels)
        labelled = [replace(s, label=label) for s, label in zip(batch.target, labels, strict=True)]
        return replace(batch, target=labelled)

    def losses(
        self, batch: Batch, source: NetworkOutput, target: NetworkOutput
    ) -> dict[str, Tensor]:
        labels = [s.label for s in batch.target if s.label is not None]
        losses = target.losses(labels)
        self.health.see_student(target, labels)
        return {f"{name}_target": self.keys.WEIGHT * loss for name, loss in losses.items()}

    @torch.no_grad()
    def finish_step(self, network: Network, stage: Stage) -> None:
        pairs = zip(_state(self.teacher), _state(network), strict=True)
        # Weights that are not trained are equal already.
        ours, theirs = zip(*(pair for pair in pairs if _can_change(pair[1])), strict=True)
        torch._foreach_lerp_(ours, theirs, 1 - stage.momentum(self.keys.TEACHER_SHARE))
        if self.calibrator:
            self.calibrator.update(stage)

    def better_network(self) -> tuple[str, Network] | None:
        return ("teacher", self.teacher) if self.started else None

    @torch.no_grad()
    def _teach(
        self, images: Sequence[Tensor], domain: str | None
    ) -> list[tuple[PanopticLabel, Tensor]]:
        """Labels and features. Only images of one size share a pass, so none is padded."""
        taught: list[tuple[PanopticLabel, Tensor]] = []
        with self.teacher.recalling(domain) as memory:
            for _, group in groupby(images, lambda image: image.shape):
                output = self.teacher.run(list(group), memory)
                labels = output.predict(threshold=self.keys.THRESHOLD)
                taught += zip(labels, output.features(), strict=True)
        return taught


def _state(network: Network) -> list[Tensor]:
    return list(network.state_dict(keep_vars=True).values())


def _can_change(value: Tensor) -> bool:
    return value.requires_grad if isinstance(value, nn.Parameter) else value.is_floating_point()
