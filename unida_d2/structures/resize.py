"""Resizing and indexing of maps."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

Size = tuple[int, int]  # height, width


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a 1-D table, several times faster on a CPU."""
    return table.index_select(0, index.flatten()).view(index.shape)


def resample(grid: Tensor, size: Size) -> Tensor:
    """A 2-D map at another size: each new entry takes the old one under its centre."""
    rows, columns = (
        (2 * torch.arange(new, device=grid.device) + 1) * old // (2 * new)
        for old, new in zip(grid.shape, size, strict=True)
    )
    return grid.index_select(1, columns).index_select(0, rows)


def enlarge(maps: Tensor, stride: int, image_size: Size, size: Size) -> Tensor:
    """(n, h, w) cells over an image, at `size`. The last may reach past it, so cut last."""
    rows, columns = (math.ceil(n / stride) for n in image_size)
    scale = [stride * new / old * (1 + 1e-9) for new, old in zip(size, image_size, strict=True)]
    cells = maps[None, :, :rows, :columns].contiguous()
    return F.interpolate(cells, scale_factor=scale, mode="bilinear")[0, :, : size[0], : size[1]]
