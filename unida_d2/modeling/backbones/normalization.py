"""Converts a network's normalised input to what a timm model was pretrained on."""

from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..inputs import InputSpec

# Constants that differ by less, in standard deviations, are the same ones rounded differently.
_TOLERANCE = 0.01


def input_to_convert(cfg: CfgNode) -> InputSpec | None:
    """Return the `given` argument of `TimmInput` that `cfg` asks for."""
    return InputSpec.from_config(cfg) if cfg.UDA.TIMM.OWN_NORMALIZATION else None


class TimmInput(nn.Module):
    """Maps a batch that is normalised as `given` to RGB normalised as `model.pretrained_cfg` says.

    Without `given`, the values are not changed. A single channel is repeated in either case.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, model: Any, given: InputSpec | None) -> None:
        super().__init__()
        self.flips = self.rescales = False
        if given is None:
            return
        self.flips = given.backbone_format == "BGR"
        order = -1 if self.flips else 1
        mean, std = (_per_channel(values[::order]) for values in (given.mean, given.std))
        own_mean, own_std = (255 * _per_channel(model.pretrained_cfg[k]) for k in ("mean", "std"))
        scale, shift = std / own_std, (mean - own_mean) / own_std
        self.rescales = bool(torch.cat([scale - 1, shift]).abs().max() > _TOLERANCE)
        self.register_buffer("scale", scale, persistent=False)
        self.register_buffer("shift", shift, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1] == 1:
            images = images.expand(-1, 3, -1, -1)
        if self.flips:
            images = images.flip(1)
        return torch.addcmul(self.shift, images, self.scale) if self.rescales else images


def _per_channel(values: tuple[float, ...]) -> Tensor:
    return torch.tensor(values).float().expand(3).reshape(3, 1, 1)
