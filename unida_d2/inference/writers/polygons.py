"""Turns a mask into polygons.

A polygon is an (N, 2) array of the x and y of pixels on the mask's edge. Filled together with its
outline, as OpenCV and Pillow do, it gives the mask back exactly.
"""

from collections import defaultdict
from itertools import pairwise

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..segment_masks import SegmentMask

type Point = tuple[int, int]
type Detours = dict[Point, list[np.ndarray]]  # closed paths, by the point at which they branch off


def polygon_per_part(mask: SegmentMask) -> list[np.ndarray]:
    """Return a polygon for each connected part. It reaches its holes by cuts of no width."""
    parts, holes = _outlines(mask.pixels)
    return [_corners(_walk(part, holes)) + mask.corner for part in parts]


def single_polygon(mask: SegmentMask) -> np.ndarray:
    """Return one polygon. It joins the parts by straight lines, which add their own pixels."""
    parts, detours = _outlines(mask.pixels)
    for earlier, later in pairwise(parts):
        distances, nearest = KDTree(later).query(earlier)
        start = distances.argmin()
        detours[tuple(earlier[start].tolist())].append(_loop_from(later, nearest[start]))
    return _corners(_walk(parts[0], detours)) + mask.corner


def _outlines(pixels: np.ndarray) -> tuple[list[np.ndarray], Detours]:
    """Return the outline of each part, and the holes as detours.

    A hole's cut goes left from its leftmost point, inside the mask. It ends on the part's outline
    or on that of a hole which begins further left, so every hole is reached.
    """
    contours, tree = cv2.findContours(pixels, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    parts, holes = [], defaultdict(list)
    for contour, (*_, parent) in zip(contours, tree[0], strict=True):
        points = contour[:, 0]
        if parent < 0:
            parts.append(points)
            continue
        start = points[:, 0].argmin()
        x, y = points[start].tolist()
        outside = np.flatnonzero(pixels[y, :x] == 0)
        holes[int(outside[-1]) + 1 if len(outside) else 0, y].append(_loop_from(points, start))
    return parts, holes


def _loop_from(points: np.ndarray, start: int | np.integer) -> np.ndarray:
    return np.concatenate([points[start:], points[: start + 1]])


def _walk(outline: np.ndarray, detours: Detours) -> np.ndarray:
    """Go round `outline`, and take each detour that is met. Those are removed from `detours`."""
    if not detours:
        return outline
    walked, ahead = [], outline[::-1].tolist()
    while ahead:
        walked.append(point := ahead.pop())
        for detour in detours.pop(tuple(point), ()):
            ahead += [point, *detour[::-1].tolist()]
    return np.array(walked)


def _corners(points: np.ndarray) -> np.ndarray:
    """Keep the points at which the path turns. Tools need three, so a point may be repeated."""
    moved = (points != np.roll(points, 1, 0)).any(1)
    points = points[moved] if moved.any() else points[:1]
    steps = points - np.roll(points, 1, 0)
    turns = (steps != np.roll(steps, -1, 0)).any(1)
    corners = points[turns] if turns.any() else points
    return corners[np.minimum(np.arange(max(len(corners), 3)), len(corners) - 1)]
