"""Adversarial alignment of features, with classifiers whose logit is high for the source.

FCN-W is Hoffman et al., "FCNs in the Wild" (2016), and DAF is Chen et al., CVPR 2018.
"""

from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.func import functional_call

from ..data.loading.samples import Batch
from ..data.loading.stages import Stage
from ..hmc.tables import mask_means
from ..modeling import Network
from ..structures import NetworkOutput
from .adversarial import forget, mean, telling_loss
from .base import Method


def _classifier(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 1))


def _cells(features: Tensor) -> Tensor:
    """(N, D) from (D, h, w)."""
    return features.permute(1, 2, 0).flatten(0, 1).float()


class _Alignment(Method):
    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.keys = cfg.UDA.ALIGNMENT
        self.of_cells = _classifier(network.feature_width, self.keys.WIDTH)

    def start_stage(self, network: Network, stage: Stage) -> None:
        forget(self)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "weight_decay": 0.0}]


class FCNW(_Alignment):
    """The network wants the classifier to be undecided on every cell."""

    def losses(
        self, batch: Batch, source: NetworkOutput, target: NetworkOutput
    ) -> dict[str, Tensor]:
        sides = [torch.cat([_cells(x) for x in side.features()]) for side in (source, target)]
        fixed = {name: value.detach() for name, value in self.of_cells.named_parameters()}
        ours, theirs = (functional_call(self.of_cells, fixed, x) for x in sides)
        confusion = (telling_loss(ours, theirs) + telling_loss(theirs, ours)) / 2
        return {
            "loss_fcnw": self.keys.WEIGHT * confusion,
            "loss_fcnw_discriminator": telling_loss(*(self.of_cells(x.detach()) for x in sides)),
        }


class DAF(_Alignment):
    """Cells and predicted things are classified behind a reversed gradient, and must agree."""

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__(cfg, network)
        self.of_things = _classifier(network.feature_width, self.keys.WIDTH)
        self.isthing = torch.tensor(network.classes.isthing)

    def _reversed(self, x: Tensor) -> Tensor:
        return x.detach() - self.keys.WEIGHT * (x - x.detach())

    def losses(
        self, batch: Batch, source: NetworkOutput, target: NetworkOutput
    ) -> dict[str, Tensor]:
        cells, things, gaps = [], [], []
        for side in (source, target):
            of_cells, of_things = [], []
            for features, label in zip(side.features(), side.predict(), strict=True):
                label = label.select(self.isthing.to(label.classes.device)[label.classes])
                flat, pooled = _cells(features), mask_means(label, features.float())
                of_cells.append(self.of_cells(self._reversed(flat)))
                of_things.append(self.of_things(self._reversed(pooled)))
                overall = self.of_cells(flat).sigmoid().mean()
                gaps.append((self.of_things(pooled).sigmoid() - overall).abs())
            cells.append(torch.cat(of_cells))
            things.append(torch.cat(of_things))
        return {
            "loss_daf": telling_loss(*cells) + telling_loss(*things),
            "loss_daf_consistency": self.keys.WEIGHT * mean(torch.cat(gaps)),
        }
