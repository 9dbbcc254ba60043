"""Output-space alignment: AdaptSegNet's GAN loss (Tsai et al., CVPR 2018), and ETM's DHA loss.

Each head has a discriminator, which scores the positions of its softmax output: higher is source.
"""

from abc import abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.func import functional_call

from ..data.loading.samples import Batch
from ..data.loading.stages import Stage
from ..modeling import Network
from ..modeling.network import autocast
from ..structures import NetworkOutput
from .base import Method, head_weights

_STRIDE = 32


def discriminator(classes: int, width: int) -> nn.Sequential:
    widths = [classes, width, 2 * width, 4 * width, 8 * width]
    layers: list[nn.Module] = []
    for inputs, outputs in zip(widths, [*widths[1:], 1], strict=True):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers[:-1])


def mean(values: Tensor) -> Tensor:
    """0 if there are none."""
    return values.sum() / max(values.numel(), 1)


def telling_loss(source: Tensor, target: Tensor) -> Tensor:
    """The binary cross-entropy of each domain's scores, summed."""
    return mean(F.softplus(-source)) + mean(F.softplus(target))


def forget(judges: nn.Module) -> None:
    for layer in judges.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.reset_parameters()


class Adversarial(Method):
    """Both sides learn from one backward pass: each sees the other as a constant."""

    name: str
    through_source: bool  # whether the segmenter's loss reads the source's scores

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.keys, self.precision = cfg.UDA.ADVERSARIAL, cfg.UDA.PRECISION
        self.weights = head_weights("UDA.ADVERSARIAL.WEIGHTS", self.keys.WEIGHTS, network)
        self.discriminators = nn.ModuleList(
            discriminator(classes, self.keys.WIDTH) for classes in network.dense_widths
        )

    @staticmethod
    @abstractmethod
    def segmenter_loss(source: Tensor, target: Tensor) -> Tensor: ...

    @staticmethod
    @abstractmethod
    def discriminator_loss(source: Tensor, target: Tensor) -> Tensor: ...

    @staticmethod
    def shown(logits: Tensor) -> Tensor:
        """What a discriminator sees of (C, H, W) logits."""
        return logits.softmax(0)

    def start_stage(self, network: Network, stage: Stage) -> None:
        forget(self)

    def losses(
        self, batch: Batch, source: NetworkOutput, target: NetworkOutput
    ) -> dict[str, Tensor]:
        fooling, telling = [], []
        heads = zip(source.pixel_logits(), target.pixel_logits(), strict=True)
        for judge, weight, sides in zip(self.discriminators, self.weights, heads, strict=True):
            ours, theirs = ([self.shown(logits) for logits in side] for side in sides)
            own = dict(judge.named_parameters())
            fixed = {name: value.detach() for name, value in own.items()}
            scores = [self._scores(judge, own, [x.detach() for x in xs]) for xs in (ours, theirs)]
            telling.append(self.discriminator_loss(*scores))
            of_source = self._scores(judge, fixed, ours) if self.through_source else scores[0]
            fooling.append(
                weight * self.segmenter_loss(of_source, self._scores(judge, fixed, theirs))
            )
        return {
            f"loss_{self.name}": torch.stack(fooling).sum(),
            f"loss_{self.name}_discriminator": torch.stack(telling).sum(),
        }

    def _scores(self, judge: nn.Module, weights: dict[str, Any], images: list[Tensor]) -> Tensor:
        """Those of all positions in all images."""
        scores = []
        for x in images:
            if min(x.shape[1:]) < _STRIDE:
                x = F.pad(x, (0, max(0, _STRIDE - x.shape[2]), 0, max(0, _STRIDE - x.shape[1])))
            with autocast(x.device, self.precision):
                x = x[None].contiguous(memory_format=torch.channels_last)
                scores.append(functional_call(judge, weights, x).float().flatten())
        return torch.cat(scores)

    def parameter_groups(self) -> list[dict[str, Any]]:
        options = {"lr": self.keys.LR, "betas": (0.9, 0.99), "weight_decay": 0.0}
        return [{"params": list(self.parameters()), **options}]


class DoubleHinge(Adversarial):
    name, through_source = "dha", True

    @staticmethod
    def segmenter_loss(source: Tensor, target: Tensor) -> Tensor:
        """The hinge comes after the means, and the gradient takes both ways."""
        return F.relu(source.mean() - target.mean())

    @staticmethod
    def discriminator_loss(source: Tensor, target: Tensor) -> Tensor:
        return F.relu(1 - source).mean() + F.relu(1 + target).mean()


class PlainGAN(Adversarial):
    """Binary cross-entropy, in which the segmenter wants the target to pass for the source."""

    name, through_source = "gan", False

    @staticmethod
    def segmenter_loss(source: Tensor, target: Tensor) -> Tensor:
        return F.softplus(-target).mean()

    @staticmethod
    def discriminator_loss(source: Tensor, target: Tensor) -> Tensor:
        return telling_loss(source, target) / 2
