"""AdvEnt (Vu et al., CVPR 2019): AdaptSegNet on maps of weighted self-information."""

import math

from torch import Tensor

from .adaptsegnet import AdaptSegNet
from .base import METHOD_REGISTRY


def self_information(logits: Tensor) -> Tensor:
    """Return -p log p of (C, ...) logits, scaled so that its sum over C is at most 1."""
    logs = logits.log_softmax(0)
    return -logs.exp() * logs / math.log(max(len(logits), 2))


@METHOD_REGISTRY.register(name="advent")
class AdvEnt(AdaptSegNet):
    name, discriminator_input = "advent", staticmethod(self_information)
