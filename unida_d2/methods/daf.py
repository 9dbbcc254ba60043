"""Domain Adaptive Faster R-CNN (Chen et al., CVPR 2018), for any panoptic network."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ..data.loading.samples import SOURCE, TARGET, Batch
from ..hmc.tables import mask_means
from ..modeling import Network
from .base import METHOD_REGISTRY, Losses, Outputs, mean_or_zero
from .discriminators import FeatureAlignment, domain_loss, mlp_discriminator


@METHOD_REGISTRY.register(name="daf")
class DAF(FeatureAlignment):
    """Classifies feature cells and predicted things by domain, behind a gradient reversal."""

    isthing: Tensor

    @configurable
    def __init__(
        self, *, isthing: Sequence[bool], feature_width: int, width: int, weight: float
    ) -> None:
        super().__init__(feature_width=feature_width, width=width, weight=weight)
        self.of_things = mlp_discriminator(feature_width, width)
        self.register_buffer("isthing", torch.tensor(isthing), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        return super().from_config(cfg, network) | {"isthing": network.classes.isthing}

    def _reverse_gradient(self, x: Tensor) -> Tensor:
        return x.detach() - self.weight * (x - x.detach())

    def losses(self, batch: Batch, outputs: Outputs) -> Losses:
        cells, things, gaps = [], [], []
        for output in (outputs[SOURCE], outputs[TARGET]):
            of_cells, of_things = [], []
            for features, label in zip(output.features(), output.predict(), strict=True):
                label = label.select(self.isthing[label.classes])
                flat, pooled = self.cells(features), mask_means(label, features.float())
                of_cells.append(self.of_cells(self._reverse_gradient(flat)))
                of_things.append(self.of_things(self._reverse_gradient(pooled)))
                # The consistency term needs its own pass, since its gradient is not reversed.
                overall = self.of_cells(flat).sigmoid().mean()
                gaps.append((self.of_things(pooled).sigmoid() - overall).abs())
            cells.append(torch.cat(of_cells))
            things.append(torch.cat(of_things))
        return {
            "loss_daf": domain_loss(*cells) + domain_loss(*things),
            "loss_daf_consistency": self.weight * mean_or_zero(torch.cat(gaps)),
        }
