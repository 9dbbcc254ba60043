"""Lays out curves for an SVG chart."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from .runs import Curve

WIDTH, HEIGHT = 300, 130  # of the plotted area
_MAX_POINTS = 300


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    lines: dict[int, str]  # by the run's number: SVG points
    last_step: int
    top: float


def chart(title: str, note: str, curves: Mapping[int, Curve]) -> Chart | None:
    """Lay out curves on an axis from 0 to their highest value. Return None if all are empty."""
    lines = {run: points for run, curve in curves.items() if (points := _thinned(curve))}
    if not lines:
        return None
    last = max(max(curves[run]) for run in lines) + 1
    top = max(y for points in lines.values() for _, y in points)
    top = top if top > 0 else 1

    def place(points: list[tuple[float, float]]) -> str:
        points = points * 2 if len(points) == 1 else points  # a line of no length shows as a dot
        return " ".join(f"{x / last * WIDTH:.1f},{(1 - y / top) * HEIGHT:.1f}" for x, y in points)

    return Chart(title, note, {run: place(points) for run, points in lines.items()}, last, top)


def _thinned(curve: Curve) -> list[tuple[float, float]]:
    points = sorted((step + 1, value) for step, value in curve.items() if math.isfinite(value))
    size = math.ceil(len(points) / _MAX_POINTS) or 1
    groups = (
        zip(*points[first : first + size], strict=True) for first in range(0, len(points), size)
    )
    return [(max(steps), statistics.fmean(values)) for steps, values in groups]
