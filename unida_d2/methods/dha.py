"""ETM's double hinge adversarial loss (Kim et al., arXiv:2010.09236)."""

import torch.nn.functional as F
from torch import Tensor

from .base import METHOD_REGISTRY
from .discriminators import OutputAlignment


@METHOD_REGISTRY.register(name="dha")
class DoubleHinge(OutputAlignment):
    name, source_gradient = "dha", True

    @staticmethod
    def segmenter_loss(source: Tensor, target: Tensor) -> Tensor:
        """One hinge, after the means. The gradient flows through both domains."""
        return F.relu(source.mean() - target.mean())

    @staticmethod
    def discriminator_loss(source: Tensor, target: Tensor) -> Tensor:
        return F.relu(1 - source).mean() + F.relu(1 + target).mean()
