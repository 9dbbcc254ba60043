"""Domain discriminators, and adversarial training of the output space.

A discriminator's score is high for the source.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.func import functional_call

from ..data.loading.samples import SOURCE, TARGET, Batch
from ..data.loading.stages import Stage
from ..modeling import Network
from ..modeling.precision import autocast
from .base import Losses, Method, Outputs, head_weights, mean_or_zero

_STRIDE = 32  # of `conv_discriminator`


def conv_discriminator(classes: int, width: int) -> nn.Sequential:
    widths = [classes, width, 2 * width, 4 * width, 8 * width]
    layers: list[nn.Module] = []
    for inputs, outputs in zip(widths, [*widths[1:], 1], strict=True):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers[:-1])


def mlp_discriminator(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 1))


def domain_loss(source: Tensor, target: Tensor) -> Tensor:
    """Return the sum of the binary cross-entropies of the two domains' scores."""
    return mean_or_zero(F.softplus(-source)) + mean_or_zero(F.softplus(target))


def reset_parameters(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.reset_parameters()


def detached_parameters(module: nn.Module) -> dict[str, Tensor]:
    """Return weights for `functional_call` with which `module` gets no gradient."""
    return {name: value.detach() for name, value in module.named_parameters()}


class FeatureAlignment(Method):
    """Base of the methods with a discriminator on each cell of the feature map."""

    @configurable
    def __init__(self, *, feature_width: int, width: int, weight: float) -> None:
        super().__init__()
        self.weight = weight
        self.of_cells = mlp_discriminator(feature_width, width)

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        keys = cfg.UDA.ALIGNMENT
        return {"feature_width": network.feature_width, "width": keys.WIDTH, "weight": keys.WEIGHT}

    def start_stage(self, network: Network, stage: Stage) -> None:
        reset_parameters(self)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.trained_parameters(), "weight_decay": 0.0}]

    @staticmethod
    def cells(features: Tensor) -> Tensor:
        """Turn (D, h, w) features into (h w, D) rows."""
        return features.permute(1, 2, 0).flatten(0, 1).float()


class OutputAlignment(Method):
    """Base of the methods with a discriminator on each head's dense output.

    Segmenter and discriminators learn from one backward pass. Each is a constant in the other's
    loss.
    """

    name: str  # of its losses
    source_gradient: bool  # whether the segmenter's loss depends on the source's scores

    @configurable
    def __init__(
        self,
        *,
        channels: Sequence[int],
        weights: Sequence[float],
        width: int,
        lr: float,
        precision: str,
    ) -> None:
        """`channels` and `weights` have one entry per head."""
        super().__init__()
        self.weights, self.lr, self.precision = weights, lr, precision
        self.discriminators = nn.ModuleList(conv_discriminator(n, width) for n in channels)

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        keys = cfg.UDA.ADVERSARIAL
        return {
            "channels": network.dense_widths,
            "weights": head_weights("UDA.ADVERSARIAL.WEIGHTS", keys.WEIGHTS, network),
            "width": keys.WIDTH,
            "lr": keys.LR,
            "precision": cfg.UDA.PRECISION,
        }

    @staticmethod
    @abstractmethod
    def segmenter_loss(source: Tensor, target: Tensor) -> Tensor: ...

    @staticmethod
    @abstractmethod
    def discriminator_loss(source: Tensor, target: Tensor) -> Tensor: ...

    @staticmethod
    def discriminator_input(logits: Tensor) -> Tensor:
        """Map (C, H, W) logits to what a discriminator reads."""
        return logits.softmax(0)

    def start_stage(self, network: Network, stage: Stage) -> None:
        reset_parameters(self)

    def losses(self, batch: Batch, outputs: Outputs) -> Losses:
        of_segmenter, of_discriminators = [], []
        heads = zip(outputs[SOURCE].pixel_logits(), outputs[TARGET].pixel_logits(), strict=True)
        for module, weight, domains in zip(self.discriminators, self.weights, heads, strict=True):
            source, target = ([self.discriminator_input(x) for x in logits] for logits in domains)
            trained, fixed = dict(module.named_parameters()), detached_parameters(module)
            scores = [
                self._scores(module, trained, [x.detach() for x in images])
                for images in (source, target)
            ]
            of_discriminators.append(self.discriminator_loss(*scores))
            on_source = self._scores(module, fixed, source) if self.source_gradient else scores[0]
            on_target = self._scores(module, fixed, target)
            of_segmenter.append(weight * self.segmenter_loss(on_source, on_target))
        return {
            f"loss_{self.name}": torch.stack(of_segmenter).sum(),
            f"loss_{self.name}_discriminator": torch.stack(of_discriminators).sum(),
        }

    def _scores(self, module: nn.Module, weights: dict[str, Any], images: list[Tensor]) -> Tensor:
        """Return a discriminator's scores of all positions in all images."""
        scores = []
        for x in images:
            if min(x.shape[1:]) < _STRIDE:
                x = F.pad(x, (0, max(0, _STRIDE - x.shape[2]), 0, max(0, _STRIDE - x.shape[1])))
            with autocast(x.device, self.precision):
                x = x[None].contiguous(memory_format=torch.channels_last)
                scores.append(functional_call(module, weights, x).float().flatten())
        return torch.cat(scores)

    def parameter_groups(self) -> list[dict[str, Any]]:
        options = {"lr": self.lr, "betas": (0.9, 0.99), "weight_decay": 0.0}
        return [{"params": self.trained_parameters(), **options}]
