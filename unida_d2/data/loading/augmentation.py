"""Resize, crop and flip, drawn once and applied to a picture and its label alike."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor

from ...structures import PanopticLabel, Size
from ...utils.errors import UserError, check_choice


@dataclass(frozen=True)
class View:
    """A window on a resized picture. It applies to that picture or its label at any resolution."""

    resized: Size
    corner: tuple[int, int]  # top, left
    size: Size
    flip: bool = False

    def around(self, point: tuple[float, float], rng: np.random.Generator) -> View:
        """The window moved at random to hold `point`, given as shares of height and width."""
        top, left = (
            int(np.clip(share * full - rng.uniform(0.2, 0.8) * length, 0, full - length))
            for share, full, length in zip(point, self.resized, self.size, strict=True)
        )
        return replace(self, corner=(top, left))

    def image(self, picture: np.ndarray) -> Tensor:
        """(3, H, W) uint8 from an (H, W, 3) array. Only the window is resampled."""
        (top, left), (height, width) = self.corner, self.size
        (rows, columns), (all_rows, all_columns) = picture.shape[:2], self.resized
        box = (
            left * columns / all_columns,
            top * rows / all_rows,
            (left + width) * columns / all_columns,
            (top + height) * rows / all_rows,
        )
        window = Image.fromarray(picture).resize((width, height), Image.Resampling.BILINEAR, box)
        if self.flip:
            window = window.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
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
        columns = columns.flip(0) if self.flip else columns
        return label.warp(lambda pixels: pixels[rows].index_select(1, columns))


class Views:
    """Makes views as Detectron2's `INPUT` keys say."""

    def __init__(self, cfg: CfgNode) -> None:
        self.keys = keys = cfg.INPUT
        self.fixed = tuple(cfg.UDA.FIXED_SIZE)
        if self.fixed and (len(self.fixed) != 2 or min(self.fixed) < 1):
            raise UserError("UDA.FIXED_SIZE takes a height and a width in pixels")
        check_choice("INPUT.RANDOM_FLIP", keys.RANDOM_FLIP, ("horizontal", "none"))
        check_choice(
            "INPUT.MIN_SIZE_TRAIN_SAMPLING", keys.MIN_SIZE_TRAIN_SAMPLING, ("range", "choice")
        )
        if keys.CROP.ENABLED:
            check_choice("INPUT.CROP.TYPE", keys.CROP.TYPE, ("absolute",))
            if len(keys.CROP.SIZE) != 2 or min(keys.CROP.SIZE) < 1:
                raise UserError("INPUT.CROP.SIZE takes a height and a width in pixels")
        if min(keys.MIN_SIZE_TRAIN, default=0) < 1:
            raise UserError("INPUT.MIN_SIZE_TRAIN takes lengths in pixels")

    def whole(self, size: Size) -> View:
        """The whole picture at test size."""
        resized = self._fit(size, self.keys.MIN_SIZE_TEST or min(size), self.keys.MAX_SIZE_TEST)
        return View(resized, (0, 0), resized)

    def random(self, size: Size, rng: np.random.Generator) -> View:
        edges = self.keys.MIN_SIZE_TRAIN
        if self.keys.MIN_SIZE_TRAIN_SAMPLING == "range":
            edges = range(min(edges), max(edges) + 1)
        height, width = self._fit(size, edges[rng.integers(len(edges))], self.keys.MAX_SIZE_TRAIN)
        rows, columns = self.keys.CROP.SIZE if self.keys.CROP.ENABLED else (height, width)
        rows, columns = min(int(rows), height), min(int(columns), width)
        corner = int(rng.integers(height - rows + 1)), int(rng.integers(width - columns + 1))
        flip = self.keys.RANDOM_FLIP == "horizontal" and rng.random() < 0.5
        return View((height, width), corner, (rows, columns), flip)

    def _fit(self, size: Size, short_edge: int, longest: int) -> Size:
        if self.fixed:
            return self.fixed[0], self.fixed[1]
        scale = min(short_edge / min(size), longest / max(size))
        return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))
