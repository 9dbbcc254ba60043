"""Chooses the pictures that an estimate looks at. In a run with tiles, each is one tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..data.formats.base import Record
from ..data.loading.samples import SampleReader
from ..data.loading.tiled_pictures import Tile
from ..structures import PanopticLabel, Size
from ..utils.errors import ErrorHandler, handle_errors, raise_error
from ..utils.sequences import spread


@dataclass(frozen=True)
class Picture:
    image: Tensor  # (3, H, W) uint8 RGB, at the size that the network is tested at
    size: Size  # at which labels are compared: the file's, or the image's if that is smaller
    truth: PanopticLabel | None


def read_pictures(
    reader: SampleReader,
    records: Sequence[Record],
    count: int,
    report: ErrorHandler = raise_error,
) -> Iterator[Picture]:
    """Yield up to `count` evenly spaced pictures, or random tiles. Records may have no labels."""
    chosen = spread(records, count)
    for place, record in enumerate(chosen):
        with handle_errors(report):
            tiled = reader.read(record, "pan_seg_file_name" in record)
            share = len(range(place, count, len(chosen)))
            for index in np.random.default_rng(place).permutation(len(tiled.grid))[:share]:
                yield _picture(reader, tiled.tile(int(index)))


def _picture(reader: SampleReader, tile: Tile) -> Picture:
    own = tile.picture.shape[0], tile.picture.shape[1]
    view = reader.views.whole(own)
    size = min(own, view.size, key=lambda sides: sides[0] * sides[1])
    # As in training, the background is a segment, so a prediction on it counts as false.
    truth = None if tile.label is None else reader.training_label(tile.label.resized(size))
    return Picture(view.image(tile.picture), size, truth)
