"""Fourier domain adaptation (Yang and Soatto, CVPR 2020)."""

import math
from dataclasses import replace
from itertools import cycle
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ..data.loading.samples import SOURCE, TARGET, Batch
from ..modeling import Network
from .advent import self_information
from .base import METHOD_REGISTRY, Losses, Method, Outputs


def swap_amplitudes(image: Tensor, style: Tensor, beta: float) -> Tensor:
    """Return a (3, H, W) uint8 image with the amplitudes of `style`'s lowest frequencies."""
    height, width = image.shape[1:]
    style = F.interpolate(style[None].float(), (height, width), mode="bilinear")[0]
    spectrum, other = torch.fft.rfft2(image.float()), torch.fft.rfft2(style)
    reach = math.floor(beta * min(height, width))
    low = slice(None), torch.arange(-reach, reach + 1) % height, slice(reach + 1)
    spectrum[low] = torch.polar(other[low].abs(), spectrum[low].angle())
    return torch.fft.irfft2(spectrum, (height, width)).round_().clamp_(0, 255).to(torch.uint8)


@METHOD_REGISTRY.register(name="fda")
class FDA(Method):
    """Restyles source crops like the target, and minimises the entropy on the target."""

    @configurable
    def __init__(self, *, beta: float, entropy_weight: float) -> None:
        super().__init__()
        self.beta, self.entropy_weight = beta, entropy_weight

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        return {"beta": cfg.UDA.FDA.BETA, "entropy_weight": cfg.UDA.FDA.ENTROPY_WEIGHT}

    def prepare(self, batch: Batch) -> Batch:
        pairs = zip(batch.samples[SOURCE], cycle(batch.samples[TARGET]))
        styled = [
            replace(s, image=swap_amplitudes(s.image, t.uncropped, self.beta)) for s, t in pairs
        ]
        return batch.with_samples(SOURCE, styled)

    def losses(self, batch: Batch, outputs: Outputs) -> Losses:
        entropy = self_information(outputs[TARGET].cell_logits().T).sum(0)
        return {"loss_fda": self.entropy_weight * ((entropy**2 + 1e-8) ** 2).mean()}
