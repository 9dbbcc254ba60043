"""The pixels on which mask losses are computed."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...structures import UNKNOWN, PanopticLabel

MASK_STRIDE = 4  # pixels per cell of the mask logits


@dataclass(frozen=True)
class Points:
    """P pixels of one image, all in known segments."""

    y: Tensor  # (P,)
    x: Tensor  # (P,)
    rows: Tensor  # (P,) the segment of each

    @classmethod
    def sample(cls, label: PanopticLabel, count: int) -> "Points":
        """Sample more densely on small segments, and around them so their masks do not grow."""
        density = label.paint(label.areas().float().clamp(min=16) ** -0.75, 0)
        coarse = F.max_pool2d(F.max_pool2d(density[None], 4, ceil_mode=True), 3, 1, 1)
        density = F.interpolate(coarse[None], scale_factor=4)[
            0, 0, : label.size[0], : label.size[1]
        ]
        total = (density * (label.ids != UNKNOWN)).flatten().cumsum(0, dtype=torch.float64)
        # Stratified sampling has less variance than independent draws.
        strata = (
            torch.arange(1, count + 1, device=total.device)
            - torch.rand(count, device=total.device).double()
        )
        pixels = torch.searchsorted(total, strata / count * total[-1])
        width = label.size[1]
        return cls(pixels // width, pixels % width, label.ids.flatten()[pixels] - 1)

    def masks(self, segments: int) -> Tensor:
        """Return (K, P) floats that are 1 where a point lies in a segment."""
        return (self.rows == torch.arange(segments, device=self.rows.device)[:, None]).float()

    def read(self, maps: Tensor) -> Tensor:
        """Interpolate (D, h, w) maps of stride `MASK_STRIDE` at the points, as (P, D) float32."""
        height, width = maps.shape[1:]
        y, x = (
            ((v + 0.5) / MASK_STRIDE - 0.5).clamp(0, n - 1)
            for v, n in ((self.y, height), (self.x, width))
        )
        dy, dx = y.frac(), x.frac()
        top, bottom, left, right = (
            y.long() * width,
            y.ceil().long() * width,
            x.long(),
            x.ceil().long(),
        )
        cells = torch.stack([top + left, top + right, bottom + left, bottom + right], 1)
        weights = torch.stack([(1 - dy) * (1 - dx), (1 - dy) * dx, dy * (1 - dx), dy * dx], 1)
        table = maps.flatten(1).T.float().contiguous()
        return F.embedding_bag(cells, table, mode="sum", per_sample_weights=weights)
