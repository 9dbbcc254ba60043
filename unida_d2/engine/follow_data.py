"""Chooses a new run's tiles, crop and number of steps from its data, where the user set none."""

import logging
import math
from collections.abc import Sequence

from detectron2.config import CfgNode

from ..config.load import keys_left_out
from ..config.stock_keys import STAGE_POLY
from ..data.catalog import labelled_records, picture_files
from ..data.loading.augmentation import Views
from ..data.loading.scale import Measured, find_misfit, measure
from ..data.loading.tile_grid import tile_size
from ..utils.errors import log_once

_SIZE_KEYS = (
    "INPUT.MIN_SIZE_TRAIN",
    "INPUT.MAX_SIZE_TRAIN",
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
    "UDA.FIXED_SIZE",
)
_CROP_UNIT = 32  # networks pad to a multiple of this
_EPOCHS = 50  # a recipe keeps its steps if it draws each picture no more often than this
_FEWEST_STEPS = 300


def follow_data(cfg: CfgNode, has_sizes: bool) -> None:
    """Change the keys that the user left out to fit the data, and log each choice.

    `has_sizes` says that the sizes came with the weights. Those stay, as do a benchmark's.
    """
    left_out, benchmark = keys_left_out(cfg), bool(cfg.UDA.PROTOCOL)
    pictures = [] if benchmark else measure(cfg.DATASETS.TRAIN)
    misfit, tiles = find_misfit(cfg, pictures), cfg.UDA.TILES
    if misfit:
        causes = ", and ".join(misfit.causes)
        if tiles.SIZE == -1 and not has_sizes and all(key in left_out for key in _SIZE_KEYS):
            tiles.SIZE = misfit.tile
            log_once(f"In the source, {causes}")
        else:
            advice = f"UDA.TILES.SIZE {misfit.tile} would fit"
            log_once(f"In the source, {causes}; {advice}", logging.WARNING)
    tiles.SIZE = Views(cfg).tile
    if tiles.SIZE:
        if not has_sizes and "INPUT.CROP.SIZE" in left_out:
            _make_crop_square(cfg.INPUT.CROP)
        log_once(_describe_tiles(cfg))
    # Detectron2's schedulers, and a source stage of a given length, count in steps.
    in_shares = cfg.SOLVER.LR_SCHEDULER_NAME == STAGE_POLY and cfg.UDA.SOURCE_ITERS <= 0
    if "SOLVER.MAX_ITER" in left_out and in_shares and not benchmark:
        _shorten_schedule(cfg, pictures)


def _make_crop_square(crop: CfgNode) -> None:
    """Tiles are square, so a wide crop would not fit in one. The area stays about the same."""
    if crop.ENABLED and crop.TYPE == "absolute":
        side = max(1, math.isqrt(int(math.prod(crop.SIZE))) // _CROP_UNIT) * _CROP_UNIT
        crop.SIZE = [side, side]


def _describe_tiles(cfg: CfgNode) -> str:
    tile, crop = cfg.UDA.TILES.SIZE, cfg.INPUT.CROP
    scale = Views(cfg).whole((tile, tile)).size[0] / tile
    said = f"Pictures are cut into tiles (UDA.TILES.SIZE {tile}), seen at {scale:.2f} of their size"
    return f"{said}, with INPUT.CROP.SIZE {list(crop.SIZE)}" if crop.ENABLED else said


def _shorten_schedule(cfg: CfgNode, measured: Sequence[Measured]) -> None:
    """Below the amount of data that fills a recipe's schedule, steps follow its square root."""
    if cfg.UDA.TARGETS and cfg.UDA.SOURCE_ITERS == 0:
        count, kind = sum(len(picture_files(name)) for name in cfg.UDA.TARGETS), "target"
    else:
        count, kind = sum(len(labelled_records(name)) for name in cfg.DATASETS.TRAIN), "source"
    # A large picture counts as the tiles that it fills. Targets are taken to be as large.
    tile = cfg.UDA.TILES.SIZE
    tiles = [math.prod(x.size) / math.prod(tile_size(x.size, tile)) for x in measured] or [1]
    amount, usual = count * sum(tiles) / len(tiles), cfg.SOLVER.MAX_ITER
    steps = math.sqrt(usual * _EPOCHS * amount / cfg.SOLVER.IMS_PER_BATCH)
    steps = max(_FEWEST_STEPS, 100 * math.ceil(steps / 100))
    if steps < usual:
        cfg.SOLVER.MAX_ITER = steps
        log_once(f"For {count} {kind} pictures, SOLVER.MAX_ITER is {steps} in place of {usual}")
