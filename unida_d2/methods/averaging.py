"""A moving average of the network's weights, which is scored and saved in its place."""

import copy
from collections.abc import Sequence
from itertools import groupby

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..data.stages import Stage
from ..modeling import Network
from ..structures import PanopticLabel
from .base import Method


class Averaging(Method):
    """Alone, it gives a baseline the averaging that self-training has from its teacher."""

    name = "average"
    started: Tensor

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.keys = cfg.UDA.SELF_TRAINING
        self.teacher = copy.deepcopy(network).requires_grad_(False).eval()
        self.register_buffer("started", torch.tensor(False))

    def train(self, mode: bool = True) -> "Averaging":
        return super().train(False)  # the teacher has no dropout, and its statistics only follow

    def start_stage(self, network: Network, stage: Stage) -> None:
        self.teacher.copy_from(network)
        self.teacher.requires_grad_(False)
        self.started.fill_(True)

    @torch.no_grad()
    def finish_step(self, network: Network, stage: Stage) -> None:
        pairs = zip(_state(self.teacher), _state(network), strict=True)
        # Weights that are not trained are equal already.
        ours, theirs = zip(*(pair for pair in pairs if _can_change(pair[1])), strict=True)
        torch._foreach_lerp_(ours, theirs, 1 - stage.momentum(self.keys.TEACHER_SHARE))

    def better_network(self) -> tuple[str, Network] | None:
        return (self.name, self.teacher) if self.started else None


@torch.no_grad()
def teach(
    teacher: Network, images: Sequence[Tensor], domain: str | None, threshold: float
) -> list[tuple[PanopticLabel, Tensor]]:
    """Labels and features. Only images of one size share a pass, so none is padded."""
    taught: list[tuple[PanopticLabel, Tensor]] = []
    with teacher.recalling(domain) as memory:
        for _, group in groupby(images, lambda image: image.shape):
            output = teacher.run(list(group), memory)
            taught += zip(output.predict(threshold=threshold), output.features(), strict=True)
    return taught


def _state(network: Network) -> list[Tensor]:
    return list(network.state_dict(keep_vars=True).values())


def _can_change(value: Tensor) -> bool:
    return value.requires_grad if isinstance(value, nn.Parameter) else value.is_floating_point()
