"""Enlarges a map of segment ids with smooth outlines. It traces to ONNX."""

import torch
from torch import Tensor

from ..points import MASK_STRIDE


def enlarge_ids(ids: Tensor, margins: Tensor, image_size: Tensor, size: Tensor) -> Tensor:
    """Return an image's (h, w) `ids` at `size`, without a plane for each segment.

    The four cells around a pixel vote for their ids, with their bilinear weights times their
    `margins`. Between two classes, that is where their interpolated logits cross. Only pixels
    whose four cells differ are computed.
    """
    height, width = ids.shape
    (rows, down), (columns, across) = (
        _places(ids.shape[i], image_size[i], size[i], ids.device) for i in (0, 1)
    )
    y, x = (torch.arange(n, device=ids.device) for n in (height, width))
    ys, xs = (y, (y + 1).clamp(max=height - 1)), (x, (x + 1).clamp(max=width - 1))
    corners = torch.stack([(i[:, None] * width + j).flatten() for i in ys for j in xs], 1)
    around = ids.flatten()[corners]
    mixed = (around.amax(1) != around.amin(1)).view(height, width)

    at_y, at_x = mixed.index_select(1, columns).index_select(0, rows).nonzero().unbind(1)
    cells, dy, dx = rows[at_y] * width + columns[at_x], down[at_y], across[at_x]
    weights = torch.stack([i * j for i in (1 - dy, dy) for j in (1 - dx, dx)], 1)
    weights, around = weights * (margins.flatten()[corners[cells]] + 1e-3), around[cells]
    votes = torch.stack([(weights * (around == around[:, i, None])).sum(1) for i in range(4)], 1)
    winners = around.gather(1, votes.argmax(1, keepdim=True))[:, 0]
    return ids.index_select(1, columns).index_select(0, rows).index_put_((at_y, at_x), winners)


def _places(cells: int, old: Tensor, new: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return for each new pixel the cell before it, and how far it is towards the next."""
    centres = torch.arange(new, device=device).float() + 0.5  # type: ignore[call-overload]
    places = (centres * (old.float() / (MASK_STRIDE * new.float())) - 0.5).clamp(min=0)
    before = places.long().clamp(max=cells - 1)
    return before, (places - before).clamp(max=1)
