"""ETM's distillation: on source images, the shared weights stay near the previous stage's."""

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..data.loading.samples import Batch
from ..data.loading.stages import Stage
from ..modeling import Network
from ..structures import NetworkOutput
from .base import Method, fixed_copy, head_weights


def soft_cross_entropy(logits: list[Tensor], old: list[Tensor], temperature: float) -> Tensor:
    """The mean over all pixels of (C, H, W) maps. It has no factor of temperature squared."""
    terms = [
        -((a / temperature).softmax(0) * (b / temperature).log_softmax(0)).sum(0).flatten()
        for a, b in zip(old, logits, strict=True)
    ]
    return torch.cat(terms).mean()


class Distillation(Method):
    active: Tensor

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.keys, self.needed = cfg.UDA.DISTILLATION, cfg.UDA.MEMORY.KIND != "isolated"
        self.weights = head_weights("UDA.DISTILLATION.WEIGHTS", self.keys.WEIGHTS, network)
        self.previous = fixed_copy(network)
        self.register_buffer("active", torch.tensor(False))

    def start_stage(self, network: Network, stage: Stage) -> None:
        """There is nothing to keep before the first target, or where shared weights are fixed."""
        self.previous.copy_from(network)
        self.active.fill_(self.needed and len(network.domains.targets) > 1)

    def losses(
        self, batch: Batch, source: NetworkOutput, target: NetworkOutput
    ) -> dict[str, Tensor]:
        if not self.active:
            return {}
        with torch.no_grad():
            old = self.previous.run([sample.image for sample in batch.source]).pixel_logits()
        heads = zip(self.weights, source.pixel_logits(with_memory=False), old, strict=True)
        terms = [w * soft_cross_entropy(new, was, self.keys.TEMPERATURE) for w, new, was in heads]
        return {"loss_distillation": torch.stack(terms).sum()}
