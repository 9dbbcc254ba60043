"""Lays out curves for an SVG chart."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from .runs import Curve

WIDTH, HEIGHT = 300, 130  # of the plotted area
_MAX_POINTS = 300
_INTERVALS = 4  # about this many between the ticks
_LEAST_SPAN = 0.02  # of the largest value, so that rounding noise does not look like a trend


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    lines: dict[int, str]  # by the run's number: SVG points
    first_step: int
    last_step: int
    ticks: dict[str, float]  # each label's distance from the top


def chart(title: str, note: str, curves: Mapping[int, Curve]) -> Chart | None:
    """Lay out curves on axes that span their data. Return None if all are empty."""
    lines = {run: points for run, curve in curves.items() if (points := _thinned(curve))}
    if not lines:
        return None
    steps, values = zip(*(point for points in lines.values() for point in points), strict=True)
    first, last = int(min(steps)), int(max(steps))
    first = first if first < last else 0
    levels = ticks(min(values), max(values))

    def height(value: float) -> float:
        return round((levels[-1] - value) / (levels[-1] - levels[0]) * HEIGHT, 1)

    def place(points: list[tuple[float, float]]) -> str:
        points = points * 2 if len(points) == 1 else points  # a line of no length shows as a dot
        scale = WIDTH / max(1, last - first)
        return " ".join(f"{(x - first) * scale:.1f},{height(y)}" for x, y in points)

    placed = {run: place(points) for run, points in lines.items()}
    return Chart(title, note, placed, first, last, {f"{x:g}": height(x) for x in levels})


def ticks(low: float, high: float) -> list[float]:
    """Return at least two evenly spaced round values that enclose `low` and `high`."""
    span = max(high - low, _LEAST_SPAN * max(abs(low), abs(high)))
    span = span if span > 1e-100 else 1
    unit = 10.0 ** math.floor(math.log10(span / _INTERVALS))
    step = next(n * unit for n in (1, 2, 5, 10, 20) if n * unit * _INTERVALS >= span)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _thinned(curve: Curve) -> list[tuple[float, float]]:
    points = sorted((step + 1, value) for step, value in curve.items() if math.isfinite(value))
    size = math.ceil(len(points) / _MAX_POINTS) or 1
    groups = (
        zip(*points[first : first + size], strict=True) for first in range(0, len(points), size)
    )
    return [(max(steps), statistics.fmean(values)) for steps, values in groups]
