"""Online self-training with a momentum teacher whose labels HMC calibrates (Eq. 9)."""

import copy
import logging
from dataclasses import replace

import torch
from detectron2.config import CfgNode
from detectron2.utils.events import get_event_storage
from torch import Tensor

from ..data.samples import Batch, TargetSample
from ..data.stages import Stage
from ..modeling import Network
from ..structures import UNKNOWN, NetworkOutput, PanopticLabel
from .base import Method
from .calibrator import Calibrator

logger = logging.getLogger(__name__)

PATIENCE = 20  # steps in a row without a pseudo-label, after which that is reported


class SelfTraining(Method):
    started: Tensor

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.keys = cfg.UDA.SELF_TRAINING
        self.teacher = copy.deepcopy(network).requires_grad_(False).eval()
        self.calibrator = Calibrator(cfg, network) if cfg.UDA.HMC.STAGES else None
        self.register_buffer("started", torch.tensor(False))
        self.empty_steps = 0

    def train(self, mode: bool = True) -> "SelfTraining":
        return super().train(False)  # the teacher has no dropout, and its statistics only follow

    def start_stage(self, network: Network, stage: Stage) -> None:
        """Both networks start from the best so far: the last teacher, if there was one."""
        if self.started:
            network.load_state_dict(self.teacher.state_dict())
        else:
            self.teacher.load_state_dict(network.state_dict())
        self.started.fill_(True)
        if self.calibrator:
            self.calibrator.start(stage, self._teach)

    def pseudo_label(self, sample: TargetSample) -> PanopticLabel:
        """The label of the whole picture."""
        label, features = self._teach(sample.whole)
        return (
            self.calibrator(label, sample.whole, sample.file, features)
            if self.calibrator
            else label
        )

    def prepare(self, batch: Batch) -> Batch:
        labels = [sample.view.label(self.pseudo_label(sample)) for sample in batch.target]
        self._report(labels)
        labelled = [replace(s, label=label) for s, label in zip(batch.target, labels, strict=True)]
        return replace(batch, target=labelled)

    def losses(
        self, batch: Batch, source: NetworkOutput, target: NetworkOutput
    ) -> dict[str, Tensor]:
        losses = target.losses([s.label for s in batch.target if s.label is not None])
        return {f"{name}_target": self.keys.WEIGHT * loss for name, loss in losses.items()}

    @torch.no_grad()
    def finish_step(self, network: Network, stage: Stage) -> None:
        pairs = zip(self.teacher.state_dict().values(), network.state_dict().values(), strict=True)
        ours, theirs = zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True)
        torch._foreach_lerp_(ours, theirs, 1 - stage.momentum(self.keys.TEACHER_SHARE))
        if self.calibrator:
            self.calibrator.update(stage)

    def better_network(self) -> tuple[str, Network] | None:
        return ("teacher", self.teacher) if self.started else None

    @torch.no_grad()
    def _teach(self, image: Tensor) -> tuple[PanopticLabel, Tensor]:
        output = self.teacher.run([image])
        return output.predict(threshold=self.keys.THRESHOLD)[0], output.features()[0].float()

    def _report(self, labels: list[PanopticLabel]) -> None:
        covered = sum(float((label.ids != UNKNOWN).float().mean()) for label in labels) / len(
            labels
        )
        get_event_storage().put_scalar("pseudo_label_coverage", covered)
        self.empty_steps = 0 if covered else self.empty_steps + 1
        if self.empty_steps == PATIENCE:
            logger.warning(
                "No pseudo-labels for %d steps, so nothing is learnt from the target: train longer "
                "on the source, or lower UDA.SELF_TRAINING.THRESHOLD",
                PATIENCE,
            )
