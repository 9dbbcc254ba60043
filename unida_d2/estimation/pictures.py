"""Chooses the pictures that an estimate looks at. In a run with tiles, each is one tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.formats.base import LEFT_OUT, Record
from ..data.loading.augmentation import Views
from ..data.loading.tiled_pictures import PictureCache, Tile
from ..structures import UNKNOWN, Classes, PanopticLabel, Size
from ..utils.errors import ErrorHandler, handle_errors, raise_error
from ..utils.sequences import spread


@dataclass(frozen=True)
class Picture:
    image: Tensor  # (3, H, W) uint8 RGB, at the size that the network is tested at
    size: Size  # at which labels are compared: the file's, or the image's if that is smaller
    truth: PanopticLabel | None


def read_pictures(
    views: Views,
    classes: Classes,
    records: Sequence[Record],
    count: int,
    report: ErrorHandler = raise_error,
) -> Iterator[Picture]:
    """Yield up to `count` evenly spaced pictures, or random tiles. Records may have no labels."""
    chosen = spread(records, count)
    for place, record in enumerate(chosen):
        with handle_errors(report):
            tiled = PictureCache().read(record, "pan_seg_file_name" in record, views.tile)
            share = len(range(place, count, len(chosen)))
            for index in np.random.default_rng(place).permutation(len(tiled.grid))[:share]:
                yield _picture(views, classes, tiled.tile(int(index)))


def _picture(views: Views, classes: Classes, tile: Tile) -> Picture:
    own = tile.picture.shape[0], tile.picture.shape[1]
    view = views.whole(own)
    size = min(own, view.size, key=lambda sides: sides[0] * sides[1])
    truth = None if tile.label is None else _as_scored(tile.label.resized(size), classes)
    return Picture(view.image(tile.picture), size, truth)


def _as_scored(label: PanopticLabel, classes: Classes) -> PanopticLabel:
    """Make the background a segment, so that a prediction on it counts as false."""
    if classes.background is not None:
        label = label.append(torch.tensor([classes.background]))
        label = replace(label, ids=label.ids.masked_fill(label.ids == UNKNOWN, len(label)))
    return label.select(label.classes != LEFT_OUT).merge_stuff(torch.tensor(classes.isthing))
