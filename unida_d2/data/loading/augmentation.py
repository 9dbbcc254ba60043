"""Resize, crop and flip, drawn once and applied to a picture and its label alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor

from ...structures import PanopticLabel, Size
from ...utils.errors import UserError, check_choice
from .tile_grid import check_tile, tile_size

_FLIPS = {
    "horizontal": Image.Transpose.FLIP_LEFT_RIGHT,
    "vertical": Image.Transpose.FLIP_TOP_BOTTOM,
}
_CROPS = ("absolute", "absolute_range", "relative", "relative_range")


@dataclass(frozen=True)
class View:
    """A window on a resized picture. It applies to that picture or its label at any resolution."""

    resized: Size
    corner: tuple[int, int]  # top, left
    size: Size
    flip: str = "none"  # or "horizontal" or "vertical"

    @classmethod
    def identity(cls, size: Size) -> View:
        return cls(size, (0, 0), size)

    def around(self, point: tuple[float, float], rng: np.random.Generator) -> View:
        """Move the window at random to hold `point`, given as shares of height and width."""
        top, left = (
            int(np.clip(share * full - rng.uniform(0.2, 0.8) * length, 0, full - length))
            for share, full, length in zip(point, self.resized, self.size, strict=True)
        )
        return replace(self, corner=(top, left))

    def image(self, picture: np.ndarray) -> Tensor:
        """Return the (3, H, W) uint8 window of an (H, W, 3) array. Only it is resampled."""
        (top, left), (height, width) = self.corner, self.size
        (rows, columns), (all_rows, all_columns) = picture.shape[:2], self.resized
        box = (
            left * columns / all_columns,
            top * rows / all_rows,
            (left + width) * columns / all_columns,
            (top + height) * rows / all_rows,
        )
        window = Image.fromarray(picture).resize((width, height), Image.Resampling.BILINEAR, box)
        if self.flip != "none":
            window = window.transpose(_FLIPS[self.flip])
        return torch.from_numpy(np.array(window)).permute(2, 0, 1)

    def label(self, label: PanopticLabel) -> PanopticLabel:
        rows, columns = (
            (2 * torch.arange(start, start + length, device=label.ids.device) + 1)
            * have
            // (2 * full)
            for start, length, have, full in zip(
                self.corner, self.size, label.size, self.resized, strict=True
            )
        )
        rows = rows.flip(0) if self.flip == "vertical" else rows
        columns = columns.flip(0) if self.flip == "horizontal" else columns
        return label.warp(lambda pixels: pixels[rows].index_select(1, columns))


class Views:
    """Makes views as Detectron2's `INPUT` keys and `UDA.FIXED_SIZE` say.

    An "absolute" crop is taken from the resized picture, as in Detectron2's panoptic projects, so
    all crops have one size. The other kinds are taken first and then resized, as `DatasetMapper`
    does.

    With `UDA.TILES.SIZE`, the sizes are those of a full tile, and a smaller picture has its scale.
    """

    def __init__(self, cfg: CfgNode, tile: int | None = None) -> None:
        """`tile` takes the place of `UDA.TILES.SIZE`."""
        if tile is None:
            tile = 0 if cfg.UDA.TILES.SIZE == -1 else cfg.UDA.TILES.SIZE
            check_tile("UDA.TILES.SIZE", tile)
        self.tile = tile
        keys, self.fixed_size = cfg.INPUT, tuple(cfg.UDA.FIXED_SIZE)
        self.test_edge, self.max_test_edge = keys.MIN_SIZE_TEST, keys.MAX_SIZE_TEST
        self.train_edges, self.max_train_edge = keys.MIN_SIZE_TRAIN, keys.MAX_SIZE_TRAIN
        self.flip, self.crop_size = keys.RANDOM_FLIP, keys.CROP.SIZE
        self.crop_type = keys.CROP.TYPE if keys.CROP.ENABLED else None
        if self.fixed_size and not _is_size(self.fixed_size):
            raise UserError("UDA.FIXED_SIZE takes a height and a width in pixels")
        check_choice("INPUT.RANDOM_FLIP", self.flip, (*_FLIPS, "none"))
        sampling = keys.MIN_SIZE_TRAIN_SAMPLING
        check_choice("INPUT.MIN_SIZE_TRAIN_SAMPLING", sampling, ("range", "choice"))
        if not self.train_edges or not all(type(n) is int and n >= 0 for n in self.train_edges):
            raise UserError("INPUT.MIN_SIZE_TRAIN takes lengths in pixels, or 0 for no resizing")
        if sampling == "range":
            self.train_edges = range(min(self.train_edges), max(self.train_edges) + 1)
        if self.crop_type is not None:
            self._check_crop()

    def _check_crop(self) -> None:
        check_choice("INPUT.CROP.TYPE", self.crop_type, _CROPS)
        size = self.crop_size
        if self.crop_type == "absolute":
            valid, wanted = _is_size(size), "a height and a width in pixels"
        elif self.crop_type == "absolute_range":
            valid, wanted = _is_size(size) and size[0] <= size[1], "a shortest and a longest side"
        else:
            valid = len(size) == 2 and all(isinstance(n, int | float) and 0 < n <= 1 for n in size)
            wanted = "two shares above 0 and up to 1"
        if not valid:
            raise UserError(f"INPUT.CROP.SIZE takes {wanted} for the type {self.crop_type}")

    def whole(self, size: Size) -> View:
        """Return the view of the whole picture at test size. With tiles it shows the middle one."""
        part = tile_size(size, self.tile)
        window = self._fit(part, self.test_edge or self.tile or min(size), self.max_test_edge)
        height, width = _scaled(size, part, window)
        return View((height, width), ((height - window[0]) // 2, (width - window[1]) // 2), window)

    def random(self, size: Size, rng: np.random.Generator) -> View:
        """Return a view for training, of a picture that is no larger than a tile."""
        edge = self.train_edges[rng.integers(len(self.train_edges))]
        crop = self._crop_of_original(size, rng)
        window = self._fit(crop, edge, self.max_train_edge)
        height, width = _scaled(size, crop, window)
        if self.crop_type == "absolute":
            window = min(int(self.crop_size[0]), height), min(int(self.crop_size[1]), width)
        corner = int(rng.integers(height - window[0] + 1)), int(rng.integers(width - window[1] + 1))
        flips = self.flip != "none" and rng.random() < 0.5
        return View((height, width), corner, window, self.flip if flips else "none")

    def _crop_of_original(self, size: Size, rng: np.random.Generator) -> Size:
        if self.crop_type in (None, "absolute"):
            return size
        if self.crop_type == "absolute_range":
            shortest, longest = map(int, self.crop_size)
            sides = [rng.integers(min(n, shortest), min(n, longest) + 1) for n in size]
        else:
            shares = np.array(self.crop_size, float)
            if self.crop_type == "relative_range":
                shares = rng.uniform(shares, 1)
            sides = list(shares * size + 0.5)
        return max(1, int(sides[0])), max(1, int(sides[1]))

    def _fit(self, size: Size, short_edge: int, longest: int) -> Size:
        if self.fixed_size:
            return self.fixed_size[0], self.fixed_size[1]
        full = (self.tile, self.tile) if self.tile else size
        scale = min(short_edge / min(full), longest / max(full)) if short_edge else 1
        return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def _scaled(size: Size, old: Size, new: Size) -> Size:
    """Return the size of a picture that is resized so that a part of size `old` has size `new`."""
    return round(size[0] * new[0] / old[0]), round(size[1] * new[1] / old[1])


def _is_size(sides: Sequence[object]) -> bool:
    return len(sides) == 2 and all(isinstance(n, int | float) and n >= 1 for n in sides)
