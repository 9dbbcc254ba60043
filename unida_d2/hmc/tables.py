"""Sparse overlap tables, with which the stages process all masks at once.

Shapes: H x W pixels, h x w feature cells, K masks, D channels.
"""

import torch
from torch import Tensor

from ..structures import PanopticLabel, resample


def overlaps(label: PanopticLabel, regions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the row, the region and the pixel count of each overlap with the (H, W) `regions`."""
    ids = len(label) + 1
    pairs = torch.add(label.ids, regions, alpha=ids).flatten()
    # Adjacent pixels are mostly equal, so run-length encoding leaves far less to sort.
    runs, lengths = pairs.unique_consecutive(return_counts=True)
    pairs, pair_of_run = runs.unique(return_inverse=True)
    counts = torch.zeros_like(pairs).index_add_(0, pair_of_run, lengths)
    rows = pairs % ids - 1
    known = rows >= 0
    return rows[known], pairs[known] // ids, counts[known]


def mask_means(label: PanopticLabel, maps: Tensor) -> Tensor:
    """Eq. 3: return the (K, D) mean of (D, h, w) `maps` in each mask, or 0 for an empty mask."""
    cells = torch.arange(maps[0].numel(), device=maps.device).view(maps.shape[1:])
    rows, cell, counts = overlaps(label, resample(cells, label.size))
    sums = maps.new_zeros(len(label), len(maps))
    sums.index_add_(0, rows, maps.flatten(1).T[cell] * counts[:, None])
    areas = counts.new_zeros(len(label)).index_add_(0, rows, counts)
    return sums / areas.clamp(min=1)[:, None]
