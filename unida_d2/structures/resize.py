"""Resizing and indexing of maps."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

Size = tuple[int, int]  # height, width


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """Return `table[index]` for a 1-D table. On a CPU this is several times faster."""
    return table.index_select(0, index.flatten()).view(index.shape)


def resample(grid: Tensor, size: Size) -> Tensor:
    """Resize a 2-D map by nearest neighbour: each new entry takes the old one at its centre."""
    rows, columns = (
        (2 * torch.arange(new, device=grid.device) + 1) * old // (2 * new)
        for old, new in zip(grid.shape, size, strict=True)
    )
    return grid.index_select(1, columns).index_select(0, rows)


def enlarge(maps: Tensor, stride: int, image_size: Size, size: Size) -> Tensor:
    """Interpolate an image's (n, h, w) maps of stride `stride` bilinearly to `size`.

    The last cells may reach past the image, so the result is cropped after the interpolation.
    """
    rows, columns = (math.ceil(n / stride) for n in image_size)
    scale = [stride * new / old * (1 + 1e-9) for new, old in zip(size, image_size, strict=True)]
    cells = maps[None, :, :rows, :columns].contiguous()
    for axis, factor, new, old in zip((2, 3), scale, size, image_size, strict=True):
        # torch copies an axis whose length would not change, whatever the factor. Repeating the
        # last cell up to a length of `old` makes the length change.
        if int((length := cells.shape[axis]) * factor) == length and stride * new != old:
            cells = cells.index_select(
                axis, torch.arange(old, device=maps.device).clamp(max=length - 1)
            )
    return F.interpolate(cells, scale_factor=scale, mode="bilinear")[0, :, : size[0], : size[1]]
