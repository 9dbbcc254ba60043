"""Fourier domain adaptation (Yang and Soatto, CVPR 2020)."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from ..data.loading.samples import Batch
from ..modeling import Network
from ..structures import NetworkOutput
from .advent import self_information
from .base import Method


def restyle(image: Tensor, style: Tensor, beta: float) -> Tensor:
    """A (3, H, W) uint8 image with the amplitudes of `style`'s lowest frequencies."""
    height, width = image.shape[1:]
    style = F.interpolate(style[None].float(), (height, width), mode="bilinear")[0]
    ours, theirs = torch.fft.rfft2(image.float()), torch.fft.rfft2(style)
    reach = math.floor(beta * min(height, width))
    low = slice(None), torch.arange(-reach, reach + 1) % height, slice(reach + 1)
    ours[low] = torch.polar(theirs[low].abs(), ours[low].angle())
    return torch.fft.irfft2(ours, (height, width)).round_().clamp_(0, 255).to(torch.uint8)


class FDA(Method):
    """Source crops take the target's look, and the target's predictions are pushed to be sure."""

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.keys = cfg.UDA.FDA

    def prepare(self, batch: Batch) -> Batch:
        pairs = zip(batch.source, batch.target, strict=True)
        styled = [
            replace(s, image=restyle(s.image, t.teacher_image, self.keys.BETA)) for s, t in pairs
        ]
        return replace(batch, source=styled)

    def losses(
        self, batch: Batch, source: NetworkOutput, target: NetworkOutput
    ) -> dict[str, Tensor]:
        entropy = self_information(target.cell_logits().T).sum(0)
        return {"loss_fda": self.keys.ENTROPY_WEIGHT * ((entropy**2 + 1e-8) ** 2).mean()}
