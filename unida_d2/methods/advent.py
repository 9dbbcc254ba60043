"""AdvEnt (Vu et al., CVPR 2019): AdaptSegNet on maps of weighted self-information."""

import math

from torch import Tensor

from .adversarial import PlainGAN


class AdvEnt(PlainGAN):
    name = "advent"

    @staticmethod
    def shown(logits: Tensor) -> Tensor:
        logs = logits.log_softmax(0)
        return -logs.exp() * logs / math.log(max(len(logits), 2))
