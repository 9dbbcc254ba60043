"""SLIC superpixels (Achanta et al., TPAMI 2012) as batched matrix products.

The image is cut into G square blocks of n pixels, each with one centre. A pixel can only join its
own block's centre or one of the 8 around it, so an iteration is G products of 9 x 6 by 6 x n.
Superpixels are not made connected afterwards: HMC only counts their pixels.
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
_FAR = 1e30


def slic(image: Tensor, size: int = 8, compactness: float = 20.0, iterations: int = 5) -> Tensor:
    """(H, W) superpixel numbers for a (3, H, W) uint8 RGB image. Some numbers may be unused."""
    height, width = image.shape[1:]
    padded = F.pad(image, (0, -width % size, 0, -height % size), mode="replicate")
    rows, columns = padded.shape[1] // size, padded.shape[2] // size
    blocks = padded.reshape(3, rows, size, columns, size).permute(0, 1, 3, 2, 4)
    colour = _lab(blocks.reshape(3, -1)).view(3, -1, size, size).transpose(0, 1) / compactness

    # Per pixel: colour, position from the block's middle in block widths, and a constant 1.
    along = (torch.arange(size, device=image.device) + 0.5) / size - 0.5
    place = torch.stack([*torch.meshgrid(along, along, indexing="ij"), along.new_ones(size, size)])
    pixels = torch.cat([colour, place.expand(len(colour), -1, -1, -1)], 1)
    sample = pixels[..., ::2, ::2].flatten(2)  # a quarter of them places the centres as well
    neighbours, offsets, exists = _neighbourhood(rows, columns, image.device)

    centres = sample[:, :5].mean(2)
    for _ in range(iterations):
        distances = _distances(centres[neighbours] + offsets, exists, sample)
        nearest = distances.eq_(distances.amin(1, keepdim=True))
        sums = nearest @ sample.transpose(1, 2)
        sums[..., :5] -= offsets * sums[..., 5:]
        totals = sums.new_zeros(len(centres), 6).index_add_(
            0, neighbours.flatten(), sums.flatten(0, 1)
        )
        centres = torch.where(totals[:, 5:] > 0, totals[:, :5] / totals[:, 5:], centres)

    choice = _argmin(_distances(centres[neighbours] + offsets, exists, pixels.flatten(2)))
    numbers = neighbours.gather(1, choice).view(rows, columns, size, size).transpose(1, 2)
    return numbers.reshape(padded.shape[1:])[:height, :width]


def _lab(rgb: Tensor) -> Tensor:
    """(3, N) uint8 sRGB -> CIELAB, up to a constant in L."""
    levels = torch.arange(256, device=rgb.device) / 255
    linear = torch.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    xyz = levels.new_tensor(_TO_XYZ) @ linear.index_select(0, rgb.flatten().int()).view(3, -1)
    knee = 0.008856  # below it, a straight line continues the cube root
    roots = (
        xyz.clamp(min=knee).log_().div_(3).exp_().add_(xyz.sub_(knee).clamp_(max=0), alpha=7.787)
    )
    return levels.new_tensor(_TO_LAB) @ roots


def _neighbourhood(rows: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The 9 blocks around each: (G, 9) numbers, (9, 5) offsets, and (G, 9) whether they exist."""
    near = torch.arange(-1, 2, device=device)
    steps = torch.cartesian_prod(near, near)
    y = torch.arange(rows, device=device)[:, None, None] + steps[:, 0]
    x = torch.arange(columns, device=device)[None, :, None] + steps[:, 1]
    exists = ((y >= 0) & (y < rows) & (x >= 0) & (x < columns)).flatten(0, 1)
    return (y * columns + x).flatten(0, 1) * exists, F.pad(steps.float(), (3, 0)), exists


def _distances(centres: Tensor, exists: Tensor, pixels: Tensor) -> Tensor:
    """(G, 9, n) squared distances, less each pixel's own squared length."""
    lengths = centres.square().sum(2).masked_fill_(~exists, _FAR)
    return torch.cat([-2 * centres, lengths[..., None]], 2) @ pixels


def _argmin(distances: Tensor) -> Tensor:
    """`argmin(1)`, several times faster: the index rides in the mantissa's last four bits."""
    index = torch.arange(9, dtype=torch.int32, device=distances.device)[:, None]
    distances.view(torch.int32).bitwise_and_(~15).bitwise_or_(index)
    return (distances.amin(1).view(torch.int32) & 15).long()
