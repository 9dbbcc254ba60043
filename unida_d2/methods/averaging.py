"""A moving average of the network's weights, which is scored and saved in its place."""

from collections.abc import Collection
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ..data.loading.samples import Batch
from ..data.loading.stages import Stage
from ..modeling import Network
from .base import METHOD_REGISTRY, Method, frozen_copy, update_copy


@METHOD_REGISTRY.register(name="averaging")
class Averaging(Method):
    """Gives a baseline the same weight averaging that self-training has in its teacher."""

    name = "average"  # of the network in results
    started: Tensor

    @configurable
    def __init__(self, *, network: Network, ema_span: float) -> None:
        super().__init__()
        self.ema_span = ema_span
        self.teacher = frozen_copy(network)
        self.register_buffer("started", torch.tensor(False))

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        return {"network": network, "ema_span": cfg.UDA.EMA_SPAN}

    @classmethod
    def required_streams(cls, cfg: CfgNode) -> set[str]:
        return set()

    def start_stage(self, network: Network, stage: Stage) -> None:
        update_copy(self.teacher, network)
        self.started.fill_(True)

    def streams_to_run(self, batch: Batch) -> Collection[str]:
        return ()

    def finish_step(self, network: Network, stage: Stage) -> None:
        self.follow(network, stage.momentum(self.ema_span))

    @torch.no_grad()
    def follow(self, network: Network, momentum: float) -> None:
        pairs = zip(_state(self.teacher), _state(network), strict=True)
        # Weights that are not trained are equal already.
        averages, current = zip(*(pair for pair in pairs if _can_change(pair[1])), strict=True)
        torch._foreach_lerp_(averages, current, 1 - momentum)

    def inference_network(self) -> tuple[str, Network] | None:
        return (self.name, self.teacher) if self.started else None


def _state(network: Network) -> list[Tensor]:
    return list(network.state_dict(keep_vars=True).values())


def _can_change(value: Tensor) -> bool:
    return value.requires_grad if isinstance(value, nn.Parameter) else value.is_floating_point()
