"""Reads the values of a mask file as they are stored, and judges what they look like."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage

from ....utils.errors import UserError
from ...io.decoding import check_size, decoding, has_deep_colour, is_tiff, open_picture
from ...io.id_maps import Runs, colour_ids

# What a value stands for: its number, unless it is a true colour, and its colour as "R,G,B", unless
# the file is grey. A palette entry, and a colour of three equal channels, have both.
Code = tuple[int | None, str | None]
VOC_VOID = 255
_FEW_VALUES = 8  # a mask with no more than these cannot have been smoothed
_MAX_RAMPS = 0.2  # the share of edges that may go on rising or falling in the next pixel


@dataclass(frozen=True)
class Mask:
    values: np.ndarray  # (H, W) whole numbers; R + 256 G + 65536 B in a colour file
    code: Callable[[int], Code] = lambda value: (value, None)


def read_mask(path: str) -> Mask:
    if is_tiff(path) and (values := _read_grey_tiff(path)) is not None:
        return Mask(_whole_numbers(path, values))
    with open_picture(path) as picture, decoding(path):
        if picture.format in ("JPEG", "MPO"):
            raise UserError(f"{path}: JPEG changes a mask's values; export the masks as PNG")
        if has_deep_colour(picture, path):
            raise UserError(f"{path}: 16-bit colour; save the mask with one channel")
        if picture.mode == "P":
            palette = np.resize(picture.getpalette() or 0, (256, 3)).tolist()
            return Mask(np.asarray(picture), lambda v: (v, ",".join(map(str, palette[v]))))
        if len(picture.getbands()) == 1:
            return Mask(_whole_numbers(path, np.asarray(picture)))
        return _colour_mask(picture)


def _read_grey_tiff(path: str) -> np.ndarray | None:
    """Return None for a TIFF with colours, which Pillow reads."""
    with decoding(path), tifffile.TiffFile(path) as tiff:
        series, page = tiff.series[0], tiff.pages.first
        photometric = tifffile.PHOTOMETRIC
        coloured = page.photometric in (photometric.RGB, photometric.PALETTE)
        pillow = coloured and page.dtype == np.uint8 and page.planarconfig == 1
        planes = series.size // (page.imagelength * page.imagewidth)
        if len(tiff.series) > 1 or planes > (page.samplesperpixel if pillow else 1):
            raise UserError(f"{path}: a stack of several planes; save each as a 2-D file")
        check_size(path, page.imagelength * page.imagewidth)
        return None if pillow else page.asarray().reshape(page.imagelength, page.imagewidth)


def _whole_numbers(path: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.dtype.kind in "iu":
        return values
    if values.dtype.kind != "f" or not (np.isfinite(values) & (values == values.round())).all():
        raise UserError(f"{path}: its values are not whole numbers, so it is no label image")
    return values.astype(np.int64)


def _colour_mask(picture: Image.Image) -> Mask:
    """Transparent pixels are 0. If black was drawn on a transparent layer, alpha is the mask."""
    values = colour_ids(picture)
    if "A" in picture.getbands() and not (alpha := np.asarray(picture.getchannel("A"))).all():
        values = np.where(alpha > 0, values, 0) if alpha.any() else values
        if not values.any():
            return Mask(alpha)

    def code(value: int) -> Code:
        red, green, blue = value.to_bytes(3, "little")
        return red if red == green == blue else None, f"{red},{green},{blue}"

    return Mask(values, code)


def is_smoothed(values: np.ndarray, count: int) -> bool:
    """Whether a mask of `count` values has ramps of values along its edges."""
    edges = ramps = 0
    for lines in (values, values.T) if count > _FEW_VALUES else ():
        lines = lines[:: len(lines) // 128 + 1]
        for steps in (lines[:, 1:] > lines[:, :-1], lines[:, 1:] < lines[:, :-1]):
            edges += int(np.count_nonzero(steps))
            ramps += int(np.count_nonzero(steps[:, 1:] & steps[:, :-1]))
    return bool(ramps > _MAX_RAMPS * edges)


def read_objects(path: str, shape: tuple[int, ...]) -> np.ndarray:
    """Read one of Pascal VOC's object masks, with 0 in place of its void."""
    mask = read_mask(path)
    if mask.values.shape != shape:
        raise UserError(f"{path}: its size is not that of its class mask")
    runs = Runs(mask.values)
    counted = VOC_VOID - 1 in runs.values  # then 255 is the next object
    numbers = [
        0 if value <= 0 or (value == VOC_VOID and not counted) else number
        for number, value in enumerate(runs.values, 1)
    ]
    return runs.paint(np.array(numbers))


def pieces(area: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the number of connected pieces in a boolean map, and a map of them from 1."""
    count, numbers = cv2.connectedComponents(area.astype(np.uint8), connectivity=8)
    return count - 1, numbers


def whole_values(values: np.ndarray) -> list[bool]:
    """Return, for each value above 0, whether its pixels are one connected piece."""
    runs = Runs(values)
    positive = np.array(runs.values) > 0
    dense = runs.paint(positive.cumsum() * positive)
    boxes = ndimage.find_objects(dense)
    return [pieces(dense[box] == number)[0] == 1 for number, box in enumerate(boxes, 1)]
