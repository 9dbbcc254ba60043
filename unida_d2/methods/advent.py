"""AdvEnt (Vu et al., CVPR 2019): AdaptSegNet on maps of weighted self-information."""

import math

from torch import Tensor

from .adversarial import PlainGAN


def self_information(logits: Tensor) -> Tensor:
    """Of (C, ...) logits. Its sum over the classes is the entropy, scaled to at most 1."""
    logs = logits.log_softmax(0)
    return -logs.exp() * logs / math.log(max(len(logits), 2))


class AdvEnt(PlainGAN):
    name, shown = "advent", staticmethod(self_information)
