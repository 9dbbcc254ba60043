"""Enlarges a map of segment ids with smooth outlines. It traces to ONNX."""

import torch
from torch import Tensor

from ....structures import Size
from ...traced import neighbour_cells
from ..points import MASK_STRIDE


def enlarge_ids(
    ids: Tensor, margins: Tensor, image_size: Size | Tensor, size: Size | Tensor
) -> Tensor:
    """Return an image's (h, w) `ids` as int32 at `size`, without a plane for each segment.

    The four cells around a pixel vote for their ids, with their bilinear weights times their
    `margins`. Between two classes, that is where their interpolated logits cross. Only pixels
    whose four cells differ are computed.
    """
    ids, (height, width) = ids.int(), ids.shape
    (rows, _, down), (columns, _, across) = (
        neighbour_cells(image_size[i], size[i], MASK_STRIDE, ids.device) for i in (0, 1)
    )
    y, x = (torch.arange(n, device=ids.device) for n in (height, width))
    ys, xs = (y, (y + 1).clamp(max=height - 1)), (x, (x + 1).clamp(max=width - 1))
    corners = torch.stack([(i[:, None] * width + j).flatten() for i in ys for j in xs], 1)
    around = ids.flatten()[corners]
    mixed = (around.amax(1) != around.amin(1)).view(height, width)

    pixels = mixed.index_select(1, columns).index_select(0, rows).flatten().nonzero()[:, 0]
    at_y = pixels // columns.shape[0]
    at_x = pixels - at_y * columns.shape[0]
    cells, dy, dx = rows[at_y] * width + columns[at_x], down[at_y], across[at_x]
    weights = torch.stack([i * j for i in (1 - dy, dy) for j in (1 - dx, dx)], 1)
    weights, around = weights * (margins.flatten()[corners[cells]] + 1e-3), around[cells]
    votes = torch.stack([(weights * (around == around[:, i, None])).sum(1) for i in range(4)], 1)
    winners = around.gather(1, votes.argmax(1, keepdim=True))[:, 0]
    return ids.index_select(1, columns).index_select(0, rows).index_put_((at_y, at_x), winners)
