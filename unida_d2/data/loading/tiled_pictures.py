"""Decoded pictures that training cuts tiles from, and their cache."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from ...structures import PanopticLabel
from ...utils.errors import UserError, as_user_error
from ..formats.base import Record
from ..io.images import read_picture
from ..pairs import read_pair
from .tile_grid import TileGrid


@dataclass(frozen=True)
class Tile:
    """A part of a picture that is treated as a picture of its own."""

    key: str  # the file, and the tile's corner if there are others
    picture: np.ndarray
    label: PanopticLabel | None


@dataclass(frozen=True)
class TiledPicture:
    """A picture and its grid. Without tiles, the whole picture is tile 0."""

    whole: Tile
    grid: TileGrid

    def tile(self, index: int) -> Tile:
        whole, window = self.whole, self.grid.windows[index]
        if len(self.grid) == 1:
            return whole
        label = None if whole.label is None else whole.label.warp(lambda ids: ids[window].long())
        key = f"{whole.key} at x={window[1].start}, y={window[0].start}"
        return Tile(key, whole.picture[window], label)

    def draw(self, rng: np.random.Generator, wanted: int | None = None) -> Tile:
        """Return a random tile, which has the class `wanted` if one is given."""
        if len(self.grid) == 1:
            return self.whole
        choices = range(len(self.grid)) if wanted is None else self._tiles_with[wanted]
        return self.tile(choices[rng.integers(len(choices))])

    def several(self, count: int, rng: np.random.Generator) -> list[Tile]:
        """Return up to `count` different tiles: one for each class, and then random ones."""
        indices = rng.permutation(len(self.grid)).tolist()
        if count < len(self.grid):
            rare_first = sorted(self._tiles_with.values(), key=len)
            indices = [*(int(rng.choice(tiles)) for tiles in rare_first), *indices]
        return [self.tile(index) for index in list(dict.fromkeys(indices))[:count]]

    @cached_property
    def _tiles_with(self) -> dict[int, list[int]]:
        """For each class, the tiles that have it."""
        found: dict[int, list[int]] = defaultdict(list)
        for index in range(len(self.grid)):
            if (label := self.tile(index).label) is not None:
                for number in label.classes.unique().tolist():
                    found[number].append(index)
        return found


@dataclass
class PictureCache:
    """Reads records. It keeps pictures of several tiles, which cost far more to decode than to cut.

    A full cache takes no more: when epochs cycle, evicting would only lower the hit rate.
    """

    free_bytes: int = 0
    _kept: dict[tuple[str, str | None], TiledPicture] = field(default_factory=dict, repr=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> PictureCache:
        processes = comm.get_world_size() * (cfg.DATALOADER.NUM_WORKERS + 1)
        return cls(cfg.UDA.TILES.CACHE_MB * 2**20 // processes)

    def read(self, record: Record, labelled: bool, tile: int) -> TiledPicture:
        file = record["file_name"]
        key = file, record["pan_seg_file_name"] if labelled else None
        if key in self._kept:
            return self._kept[key]
        picture, label = read_pair(record) if labelled else (read_picture(file), None)
        with as_user_error(file, UserError):
            grid = TileGrid(picture.shape[:2], tile)
        if len(grid) == 1:
            return TiledPicture(Tile(file, picture, label), grid)
        size = picture.nbytes
        if label is not None:  # `tile` widens the ids again
            narrow = torch.int16 if len(label) < 2**15 else torch.int32
            label = replace(label, ids=label.ids.to(narrow))
            size += label.ids.nbytes
        tiled = TiledPicture(Tile(file, picture, label), grid)
        if size <= self.free_bytes:
            self._kept[key], self.free_bytes = tiled, self.free_bytes - size
        return tiled
