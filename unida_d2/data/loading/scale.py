"""Measures a dataset's things, and finds the tiles on which a config's network can see them.

The size of a thing is the square root of its area, in pixels.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode

from ...structures import Size
from ...utils.errors import UserError
from ..catalog import dataset_classes, labelled_records
from ..formats.coco.panoptic import read_label
from .augmentation import Views
from .tile_grid import MIN_TILE, tile_size

_MEASURED_PICTURES, _MEASURED_PIXELS = 200, 2**27

# Sizes as the network sees them. Things are too small if nine in ten are under the first. Tiles
# then bring the median thing to the second.
_SMALL, _WANTED = 24, 32
# Things are too many if this share of them is beyond the network's limit. Tiles then fill this
# share of the limit in all but the densest tenth of the pictures.
_LOST_SHARE, _FILLED_SHARE = 0.25, 0.5
# Tiles cost time, so they must enlarge things by this factor. Pixels are enlarged by no more than
# the second for small things, which gain no detail from it, and the third for many things.
_LEAST_GAIN, _MOST_FOR_SMALL, _MOST_FOR_MANY = 1.5, 2, 4
_THINGS_ACROSS = 6  # a tile is at least this many times as wide as nine in ten things

_QUERY_HEADS = ("mask_decoder", "detr", "eomt")


@dataclass(frozen=True)
class Measured:
    """One labelled picture."""

    size: Size
    things: np.ndarray  # the size of each thing that is no crowd


@dataclass(frozen=True)
class Misfit:
    """Why a config's sizes fail on a dataset, and the `UDA.TILES.SIZE` that would fit."""

    causes: list[str]
    tile: int


def measure(names: Sequence[str]) -> list[Measured]:
    """Measure a fixed random sample of the labelled datasets' pictures."""
    records = [(record, name) for name in names for record in labelled_records(name)]
    isthing = {name: np.array(dataset_classes(name).isthing) for name in names}
    pictures: list[Measured] = []
    for index in np.random.default_rng(0).permutation(len(records))[:_MEASURED_PICTURES]:
        record, name = records[index]
        with suppress(UserError):  # the check of the data reports a bad file
            label = read_label(record)
            things = isthing[name][label.classes.numpy()] & ~label.crowd.numpy()
            pictures.append(Measured(label.size, np.sqrt(label.areas().numpy()[things])))
        if sum(math.prod(x.size) for x in pictures) >= _MEASURED_PIXELS:
            break
    return pictures


def find_misfit(cfg: CfgNode, pictures: Sequence[Measured]) -> Misfit | None:
    """Return None unless the things are clearly too small or too many, and tiles would help."""
    pictures, views = [x for x in pictures if len(x.things)], Views(cfg)
    if not pictures or cfg.MODEL.META_ARCHITECTURE == "DeepLabV2":  # which tells no things apart
        return None
    counts = np.array([len(x.things) for x in pictures])
    scales = np.repeat([_scale(views, x.size) for x in pictures], counts)
    sizes = np.concatenate([x.things for x in pictures])
    # The side of a tile as the network sees it. Without resizing, tiles cannot enlarge anything.
    side = math.sqrt(math.prod(Views(cfg, MIN_TILE).whole((MIN_TILE, MIN_TILE)).size))
    smallest = max(MIN_TILE, _THINGS_ACROSS * np.quantile(sizes, 0.9))
    tiles = {}

    if (seen := np.quantile(sizes * scales, 0.9)) < _SMALL:
        tile = max(smallest, side / min(_WANTED / np.median(sizes), _MOST_FOR_SMALL))
        if side / tile >= _LEAST_GAIN * np.median(scales):
            cause = f"nine in ten things are at most {math.ceil(seen)} pixels wide once resized"
            tiles[cause] = tile

    if limit := _thing_limit(cfg):
        key, most = limit
        areas = np.array([math.prod(tile_size(x.size, views.tile)) for x in pictures])
        densities = counts / [math.prod(x.size) for x in pictures]
        at_once = densities * areas
        if np.average(np.maximum(0, 1 - most / at_once), weights=counts) >= _LOST_SHARE:
            tile = math.sqrt(_FILLED_SHARE * most / np.quantile(densities, 0.9))
            tile = max(smallest, side / _MOST_FOR_MANY, tile)
            if tile**2 < areas.max():
                cause = f"up to {round(at_once.max())} things are seen at once, but {key} is {most}"
                tiles[cause] = tile
    return Misfit(list(tiles), round(min(tiles.values()))) if tiles else None


def size_warnings(cfg: CfgNode, dataset_name: str) -> list[str]:
    """Return a sentence for each way in which a labelled dataset's things do not fit `cfg`."""
    misfit = find_misfit(cfg, measure([dataset_name]))
    if misfit is None:
        return []
    advice = f"UDA.TILES.SIZE {misfit.tile} would fit"
    if cfg.UDA.TILES.SIZE == -1:
        advice += ", and a new run on this source takes it unless you set INPUT's sizes"
    return [f"{cause}; {advice}" for cause in misfit.causes]


def _scale(views: Views, size: Size) -> float:
    """Return the factor by which a picture is resized for prediction."""
    return math.sqrt(math.prod(views.whole(size).resized) / math.prod(size))


def _thing_limit(cfg: CfgNode) -> tuple[str, int] | None:
    """Return the key that limits the things of one picture, and its value, if there is one."""
    if cfg.MODEL.META_ARCHITECTURE == "PanopticFPN":
        return "TEST.DETECTIONS_PER_IMAGE", cfg.TEST.DETECTIONS_PER_IMAGE
    if cfg.MODEL.META_ARCHITECTURE == "UniDAformer" and cfg.MODEL.UNIDAFORMER.HEAD in _QUERY_HEADS:
        return "MODEL.UNIDAFORMER.NUM_QUERIES", cfg.MODEL.UNIDAFORMER.NUM_QUERIES
    return None
