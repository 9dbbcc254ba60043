"""Paints COCO segmentations into one id map.

pycocotools turns polygons into RLE. Its `decode` would make a full-size mask of every object, which
takes most of the time, so the runs of all objects are combined first and painted once.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from ....structures import Size

_MAX_OUTSIDE = 4  # picture sizes; pycocotools takes memory for every step along a polygon's edge
_MAX_DIGITS = 7  # of a count, at 5 bits each


def areas_of(segmentation: Any) -> list[Any]:
    """Return a segmentation's RLE, or its polygons of three points or more, as a list."""
    if not segmentation:
        return []
    if isinstance(segmentation, dict):
        return [segmentation] if segmentation["counts"] else []
    if not isinstance(segmentation, list):
        raise ValueError("its segmentation is neither a list of polygons nor RLE")
    if not isinstance(segmentation[0], list | dict):  # one polygon, without the outer list
        segmentation = [segmentation]
    if any(isinstance(part, list) and part and isinstance(part[0], list) for part in segmentation):
        raise ValueError("a polygon must be one flat list: x, y, x, y, ...")
    return [part for part in segmentation if isinstance(part, dict) or len(part) >= 6]


def paint(objects: Sequence[list[Any]], crowds: Sequence[bool], size: Size) -> np.ndarray:
    """Return the map in which the kth of the `objects`, each from `areas_of`, is k + 1.

    Crowds lie at the bottom, and smaller objects lie on larger ones.
    """
    if not objects:
        return np.zeros(size, np.uint8)
    encoded = [_merged(areas, size) for areas in objects]
    areas = [coco_mask.area(rle) for rle in encoded]
    order = sorted(range(len(objects)), key=lambda k: (not crowds[k], -int(areas[k])))
    counts = _counts([encoded[k]["counts"] for k in order])
    bounds = [own.cumsum()[: len(own) // 2 * 2] for own in counts]  # start, end, start, ...
    edges, places = np.unique(
        np.concatenate([[0, size[0] * size[1]], *bounds]), return_inverse=True
    )
    # Between two edges lies a piece that belongs to the same objects throughout.
    first, pieces = places[2::2], places[3::2] - places[2::2]
    covered = (first - pieces.cumsum() + pieces).repeat(pieces) + np.arange(pieces.sum())
    layers = np.arange(1, len(objects) + 1).repeat([len(own) // 2 for own in bounds])
    top = np.zeros(len(edges) - 1, np.int64)
    np.maximum.at(top, covered, layers.repeat(pieces))
    ids: np.ndarray = np.array(
        [0, *(k + 1 for k in order)], np.uint8 if len(order) < 256 else np.int32
    )
    return cv2.transpose(ids[top].repeat(edges[1:] - edges[:-1]).reshape(size[1], size[0]))


def _merged(areas: list[Any], size: Size) -> dict[str, Any]:
    parts = [_compressed(area, size) for area in areas]
    merged: dict[str, Any] = coco_mask.merge(parts) if len(parts) > 1 else parts[0]
    return merged


def _compressed(area: Any, size: Size) -> dict[str, Any]:
    """Check a polygon or RLE, which pycocotools does not, and return it as compressed RLE."""
    rle: dict[str, Any]
    if isinstance(area, list):
        points = np.array(area, np.float64)
        if len(points) % 2 or not np.abs(points).max() <= _MAX_OUTSIDE * max(*size, 256):
            raise ValueError("a polygon has an odd number of coordinates, or lies far outside")
        (rle,) = coco_mask.frPyObjects([points], *size)
        return rle
    if tuple(map(int, area["size"])) != size:
        raise ValueError(f"its RLE has the size {area['size']}, but the picture has {list(size)}")
    given = area["counts"]
    counts = _counts([given.encode()])[0] if isinstance(given, str) else np.array(given, np.int64)
    if counts.min() < 0 or counts.sum() != size[0] * size[1]:
        raise ValueError("the counts of its RLE do not add up to the picture's pixels")
    rle = coco_mask.frPyObjects({"counts": counts, "size": size}, *size)
    return rle


def _counts(texts: list[bytes]) -> list[np.ndarray]:
    """Decode the lengths of runs. Each character has 5 bits of a signed number and a "more" bit."""
    digits = np.frombuffer(b"".join(texts), np.uint8).astype(np.int64) - 48
    last = (digits < 32).nonzero()[0]
    first = np.concatenate([[0], last[:-1] + 1])
    lengths = last - first + 1
    if digits[-1] >= 32 or (digits >> 6).any() or lengths.max() > _MAX_DIGITS:
        raise ValueError("the counts of its RLE are damaged")
    digits &= 31
    digits[last] -= (digits[last] & 16) << 1
    numbers = np.add.reduceat(digits << 5 * (np.arange(len(digits)) - first.repeat(lengths)), first)
    ends = last.searchsorted(list(accumulate(map(len, texts)))).tolist()
    counts = [numbers[start:end] for start, end in pairwise([0, *ends])]
    for own in counts:  # from the fourth on, each is stored as a difference to the last but one
        own[1::2], own[2::2] = own[1::2].cumsum(), own[2::2].cumsum()
    return counts
