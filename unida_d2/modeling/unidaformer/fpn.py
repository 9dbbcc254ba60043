"""The feature pyramid network (Lin et al., CVPR 2017) that heads start with."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def conv_norm(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def fpn_layers(channels: Sequence[int], width: int) -> tuple[nn.ModuleList, nn.ModuleList]:
    """Return the `laterals` and the `smoothers` for maps with these channels."""
    laterals = nn.ModuleList(conv_norm(n, width, 1) for n in channels)
    return laterals, nn.ModuleList(conv_norm(width, width, 3) for _ in channels)


def top_down(
    maps: Sequence[Tensor], laterals: nn.ModuleList, smoothers: nn.ModuleList, mode: str = "nearest"
) -> list[Tensor]:
    """Return one level per map, the finest first. Each map has half the stride of the next."""
    levels: list[Tensor] = []
    for x, lateral, smooth in reversed(list(zip(maps, laterals, smoothers, strict=True))):
        x = lateral(x)
        if levels:
            x = x + F.interpolate(levels[0], scale_factor=2, mode=mode)
        levels.insert(0, F.relu(smooth(x), inplace=True))
    return levels
