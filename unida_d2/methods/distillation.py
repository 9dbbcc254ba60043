"""ETM's distillation: on source images, the shared weights stay near the previous stage's."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ..continual.policy import MemoryPolicy
from ..data.loading.samples import SOURCE, Batch
from ..data.loading.stages import Stage
from ..modeling import Network
from .base import METHOD_REGISTRY, Losses, Method, Outputs, frozen_copy, head_weights, update_copy


def soft_cross_entropy(logits: list[Tensor], old: list[Tensor], temperature: float) -> Tensor:
    """Return the mean over all pixels of (C, H, W) maps, with no factor of temperature squared."""
    terms = [
        -((a / temperature).softmax(0) * (b / temperature).log_softmax(0)).sum(0).flatten()
        for a, b in zip(old, logits, strict=True)
    ]
    return torch.cat(terms).mean()


@METHOD_REGISTRY.register(name="distillation")
class Distillation(Method):
    """It is active from a model's second target on, unless the shared weights are frozen."""

    active: Tensor

    @configurable
    def __init__(
        self, *, network: Network, weights: Sequence[float], temperature: float, needed: bool
    ) -> None:
        super().__init__()
        self.weights, self.temperature, self.needed = weights, temperature, needed
        self.previous = frozen_copy(network)
        self.register_buffer("active", torch.tensor(False))

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        keys = cfg.UDA.DISTILLATION
        return {
            "network": network,
            "weights": head_weights("UDA.DISTILLATION.WEIGHTS", keys.WEIGHTS, network),
            "temperature": keys.TEMPERATURE,
            "needed": MemoryPolicy.from_config(cfg).trains_shared_weights,
        }

    def start_stage(self, network: Network, stage: Stage) -> None:
        update_copy(self.previous, network)
        self.active.fill_(self.needed and len(network.domains.targets) > 1)

    def losses(self, batch: Batch, outputs: Outputs) -> Losses:
        if not self.active:
            return {}
        with torch.no_grad():
            old = self.previous.run([x.image for x in batch.samples[SOURCE]]).pixel_logits()
        heads = zip(self.weights, outputs[SOURCE].pixel_logits(with_memory=False), old, strict=True)
        terms = [w * soft_cross_entropy(new, was, self.temperature) for w, new, was in heads]
        return {"loss_distillation": torch.stack(terms).sum()}
