"""A moving average of the network's weights, which is scored and saved in its place."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..data.loading.stages import Stage
from ..modeling import Network
from .base import Method, fixed_copy


class Averaging(Method):
    """Alone, it gives a baseline the averaging that self-training has from its teacher."""

    name = "average"
    started: Tensor

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.keys, self.span = cfg.UDA.SELF_TRAINING, cfg.UDA.EMA_SPAN
        self.teacher = fixed_copy(network)
        self.register_buffer("started", torch.tensor(False))

    def start_stage(self, network: Network, stage: Stage) -> None:
        self.teacher.copy_from(network)
        self.teacher.requires_grad_(False)
        self.started.fill_(True)

    @torch.no_grad()
    def finish_step(self, network: Network, stage: Stage) -> None:
        pairs = zip(_state(self.teacher), _state(network), strict=True)
        # Weights that are not trained are equal already.
        ours, theirs = zip(*(pair for pair in pairs if _can_change(pair[1])), strict=True)
        torch._foreach_lerp_(ours, theirs, 1 - stage.momentum(self.span))

    def inference_network(self) -> tuple[str, Network] | None:
        return (self.name, self.teacher) if self.started else None


def _state(network: Network) -> list[Tensor]:
    return list(network.state_dict(keep_vars=True).values())


def _can_change(value: Tensor) -> bool:
    return value.requires_grad if isinstance(value, nn.Parameter) else value.is_floating_point()
