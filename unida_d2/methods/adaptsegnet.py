"""AdaptSegNet's GAN loss (Tsai et al., CVPR 2018)."""

import torch.nn.functional as F
from torch import Tensor

from .base import METHOD_REGISTRY
from .discriminators import OutputAlignment, domain_loss


@METHOD_REGISTRY.register(name="gan")
class AdaptSegNet(OutputAlignment):
    """The segmenter learns to have its target outputs classified as source outputs."""

    name, source_gradient = "gan", False

    @staticmethod
    def segmenter_loss(source: Tensor, target: Tensor) -> Tensor:
        return F.softplus(-target).mean()

    @staticmethod
    def discriminator_loss(source: Tensor, target: Tensor) -> Tensor:
        return domain_loss(source, target) / 2
