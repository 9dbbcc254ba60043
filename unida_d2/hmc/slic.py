"""SLIC superpixels (Achanta et al., TPAMI 2012) in whole-image tensor operations.

SLIC lets each centre of a grid claim the pixels within one grid step. Here those windows stay
where the centres start, so the image falls into R x C blocks of s x s pixels, each shared among
the centres at its 4 corners. Superpixels are not made connected: HMC only counts their pixels.

Blocks are the last two axes of every tensor, so that all operations run along long rows.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

# Linear sRGB to XYZ over the D65 white point; then the cube roots of those to L + 16, a and b.
_TO_XYZ = [
    [0.433953, 0.376219, 0.189828],
    [0.212671, 0.715160, 0.072169],
    [0.017758, 0.109477, 0.872766],
]
_TO_LAB = [[0.0, 116.0, 0.0], [500.0, -500.0, 0.0], [0.0, 200.0, -200.0]]
_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))


def slic(image: Tensor, size: int = 8, compactness: float = 20.0, iterations: int = 3) -> Tensor:
    """Return (H, W) superpixel numbers for a (3, H, W) uint8 RGB image. Some may be unused."""
    height, width = image.shape[1:]
    padded = F.pad(image, (0, -width % size, 0, -height % size), mode="replicate")
    rows, columns = padded.shape[1] // size, padded.shape[2] // size
    blocks = padded.reshape(3, rows, size, columns, size).permute(0, 2, 4, 1, 3)
    colour = _lab(blocks.reshape(3, -1)).view(blocks.shape)
    # (2, s) each pixel's distance from its block's near and far edge, in units of colour.
    along = (torch.arange(size, device=image.device) + 0.5) / size
    offsets = compactness * torch.stack([along, along - 1])

    # A quarter of the pixels is enough to place the centres.
    sample, sample_offsets = colour[:, ::2, ::2].contiguous(), offsets[:, ::2]
    centres = colour.new_zeros(5, rows + 1, columns + 1)  # colour, and offset from the grid point
    centres[:3] = F.pad(colour[:, 0, 0], (0, 1, 0, 1), mode="replicate")
    for _ in range(iterations):
        distances = _distances(centres, sample, sample_offsets)
        totals = _totals(distances.eq_(distances.amin(0)), sample, sample_offsets)
        centres = torch.where(totals[5] > 0, totals[:5] / totals[5], centres)

    # A faster argmin: store each corner's index in the last two bits of its distance.
    distances = _distances(centres, colour, offsets)
    corners = torch.arange(4, dtype=torch.int32, device=image.device).view(4, 1, 1, 1, 1)
    distances.view(torch.int32).bitwise_and_(~3).bitwise_or_(corners)
    corner = distances.amin(0).view(torch.int32).bitwise_and_(3)
    grid = torch.arange(centres[0].numel(), dtype=torch.int32, device=image.device)
    numbers = corner.add_(corner >> 1, alpha=columns - 1).add_(grid.view(rows + 1, -1)[:-1, :-1])
    return numbers.permute(2, 0, 3, 1).reshape(padded.shape[1:])[:height, :width].long()


def _lab(rgb: Tensor) -> Tensor:
    """Convert (3, N) uint8 sRGB to CIELAB, up to a constant in L."""
    levels = torch.arange(256, device=rgb.device) / 255
    linear = torch.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    xyz = levels.new_tensor(_TO_XYZ) @ linear.index_select(0, rgb.flatten().int()).view(3, -1)
    knee = 0.008856  # below it, a straight line continues the cube root
    roots = (
        xyz.clamp(min=knee).log_().div_(3).exp_().add_(xyz.sub_(knee).clamp_(max=0), alpha=7.787)
    )
    return levels.new_tensor(_TO_LAB) @ roots


def _distances(centres: Tensor, colour: Tensor, offsets: Tensor) -> Tensor:
    """Return (4, s, s, R, C) squared distances to the four centres, less a constant per pixel."""
    rows, columns = colour.shape[3:]
    distances = colour.new_empty(4, *colour.shape[1:])
    for out, (y, x) in zip(distances, _CORNERS, strict=True):
        centre = centres[:, y : y + rows, x : x + columns].contiguous()
        down = (offsets[y, :, None, None] - centre[3]).square_().add_(centre[:3].square().sum(0))
        across = (offsets[x, :, None, None] - centre[4]).square_()
        torch.add(down[:, None], across, out=out)
        for channel in range(3):
            out.addcmul_(colour[channel], centre[channel], value=-2)
    return distances


def _totals(members: Tensor, colour: Tensor, offsets: Tensor) -> Tensor:
    """Return each centre's sums of colour and offset and its pixel count, as (6, R + 1, C + 1)."""
    rows, columns = colour.shape[3:]
    totals = colour.new_zeros(6, rows + 1, columns + 1)
    for member, (y, x) in zip(members, _CORNERS, strict=True):
        part = totals[:, y : y + rows, x : x + columns]
        part[:3] += (colour * member).flatten(1, 2).sum(1)
        down, across = torch.meshgrid(offsets[y], offsets[x], indexing="ij")
        part[3:] += torch.tensordot(torch.stack([down, across, torch.ones_like(down)]), member)
    return totals
