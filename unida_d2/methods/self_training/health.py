"""Signs of how self-training goes that need no target label. They go to the run's metrics."""

import logging
from collections.abc import Sequence

import torch
from detectron2.utils.events import get_event_storage
from torch import Tensor

from ...structures import NetworkOutput, PanopticLabel, look_up

logger = logging.getLogger(__name__)

PATIENCE = 20  # steps in a row without a pseudo-label, after which that is reported
_STRIDE = 4  # every fourth row and column is enough for a share


def class_map(label: PanopticLabel, stride: int = _STRIDE) -> Tensor:
    """Each sampled pixel's class; -1 where it is unknown."""
    table = torch.cat([label.classes.new_full((1,), -1), label.classes])
    return look_up(table, label.ids[::stride, ::stride])


def note(name: str, value: Tensor | float, smooth: bool = True) -> None:
    get_event_storage().put_scalar(name, float(value), smoothing_hint=smooth)


class Health:
    def __init__(self, names: Sequence[str], channels: Tensor) -> None:
        """`channels`: each class's channel in the network's dense logits."""
        self.names, self.channels = names, channels
        self.empty_steps = 0

    def see_calibration(self, steps: dict[str, PanopticLabel]) -> None:
        """`steps`: the teacher's label, and then the label after each stage of HMC."""
        maps = list(map(class_map, steps.values()))
        for name, before, after in zip(list(steps)[1:], maps, maps[1:], strict=False):
            note(f"health/changed_by_{name}", (before != after).float().mean())

    def see_labels(self, labels: Sequence[PanopticLabel]) -> None:
        pixels = torch.cat([class_map(label).flatten() for label in labels])
        unknown, *counts = (pixels + 1).bincount(minlength=len(self.channels) + 1).tolist()
        note("pseudo_label_coverage", 1 - unknown / len(pixels))
        note("health/classes", sum(map(bool, counts)))
        for name, count in zip(self.names, counts, strict=False):
            note(f"class_share/{name}", count / max(1, sum(counts)))
        self.empty_steps = 0 if any(counts) else self.empty_steps + 1
        if self.empty_steps == PATIENCE:
            logger.warning(
                "No pseudo-labels for %d steps, so nothing is learnt from the target: train longer "
                "on the source, or lower UDA.SELF_TRAINING.THRESHOLD",
                PATIENCE,
            )

    @torch.no_grad()
    def see_student(self, output: NetworkOutput, labels: Sequence[PanopticLabel]) -> None:
        agreeing = []
        for logits, label in zip(output.dense_logits()[0], labels, strict=True):
            taught = class_map(label, output.dense_stride)
            own = logits[:, : taught.shape[0], : taught.shape[1]].permute(1, 2, 0).max(2).indices
            agreeing.append((own == self.channels.to(own.device)[taught])[taught >= 0])
        if len(pixels := torch.cat(agreeing)):
            note("health/agreement", pixels.float().mean())
