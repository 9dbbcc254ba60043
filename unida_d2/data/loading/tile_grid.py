"""Where the overlapping tiles of a picture lie."""

import math
from itertools import pairwise, product

from ...structures import Size
from ...utils.errors import UserError

Window = tuple[slice, slice]  # rows, columns

MIN_TILE, MAX_TILES = 16, 50_000
_OVERLAP = 0.25  # the least share of a tile's side that its neighbour covers too


def check_tile(name: str, tile: int) -> None:
    if tile and tile < MIN_TILE:
        raise UserError(f"{name} is {tile}: give {MIN_TILE} pixels or more, or 0 for no tiles")


class TileGrid:
    """Tiles of one size, row by row. They are `tile` pixels a side, or the picture's if less."""

    def __init__(self, size: Size, tile: int) -> None:
        """With a `tile` of 0 the whole picture is the only tile."""
        self.size, self.tile_size = size, tile_size(size, tile)
        rows, columns = map(_spans, size, self.tile_size)
        self.shape = len(rows), len(columns)
        if len(self) > MAX_TILES:
            raise UserError(
                f"a picture of {size[1]}x{size[0]} would have {len(self)} tiles of {tile} pixels, "
                f"and the limit is {MAX_TILES}: use larger tiles"
            )
        self.windows: list[Window] = list(product(rows, columns))
        # A core is the part of the picture that is nearer to this tile's centre than to any other.
        self.cores: list[Window] = list(product(_cores(rows), _cores(columns)))

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1]

    def neighbours(self, index: int) -> list[int]:
        """Return the tiles that are next to this one, diagonally too."""
        rows, columns = (
            range(max(0, place - 1), min(count, place + 2))
            for place, count in zip(divmod(index, self.shape[1]), self.shape, strict=True)
        )
        found = (row * self.shape[1] + column for row, column in product(rows, columns))
        return [other for other in found if other != index]


def tile_size(size: Size, tile: int) -> Size:
    return (min(size[0], tile), min(size[1], tile)) if tile else size


def _spans(length: int, side: int) -> list[slice]:
    gaps = math.ceil((length - side) / max(1, int(side * (1 - _OVERLAP))))
    starts = (i * (length - side) // max(1, gaps) for i in range(gaps + 1))
    return [slice(start, start + side) for start in starts]


def _cores(spans: list[slice]) -> list[slice]:
    seams = ((first.stop + second.start) // 2 for first, second in pairwise(spans))
    return [slice(*ends) for ends in pairwise([0, *seams, spans[-1].stop])]
