"""Generated street scenes for the demo: by day, and in a hazy dusk."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

from ...structures import Category, Classes, PanopticLabel
from ..formats.coco.panoptic import writing

HEIGHT, WIDTH = 96, 192
SKY, BUILDING, TREE, GRASS, ROAD, CAR, PERSON, SIGN = range(8)
CLASSES = Classes(
    [
        Category(1, "sky", False, (70, 130, 180)),
        Category(2, "building", False, (150, 110, 70)),
        Category(3, "tree", False, (60, 130, 35)),
        Category(4, "grass", False, (152, 251, 152)),
        Category(5, "road", False, (128, 64, 128)),
        Category(6, "car", True, (0, 0, 200)),
        Category(7, "person", True, (220, 20, 60)),
        Category(8, "sign", True, (220, 220, 0)),
    ]
)


class _Canvas:
    """Paints a picture and its id map together. Later shapes hide earlier ones."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.picture, self.ids = Image.new("RGB", (WIDTH, HEIGHT)), Image.new("L", (WIDTH, HEIGHT))
        self.classes: list[int] = []

    def begin(self, number: int) -> None:
        self.classes.append(number)

    def shade(self, color: tuple[int, int, int], spread: int = 15) -> tuple[int, ...]:
        return tuple(np.clip(color + self.rng.integers(-spread, spread + 1, 3), 0, 255).tolist())

    def draw(self, shape: str, points: Any, color: tuple[int, ...]) -> None:
        getattr(ImageDraw.Draw(self.picture), shape)(points, fill=color)
        getattr(ImageDraw.Draw(self.ids), shape)(points, fill=len(self.classes))


def _background(canvas: _Canvas, horizon: float) -> None:
    uniform = canvas.rng.uniform
    canvas.begin(SKY)
    canvas.draw("rectangle", (0, 0, WIDTH, HEIGHT), canvas.shade((140, 190, 240)))
    canvas.begin(BUILDING)
    for left in uniform(-20, WIDTH, 4):
        right, top = left + uniform(25, 50), uniform(3, horizon - 18)
        canvas.draw("rectangle", (left, top, right, horizon), canvas.shade((175, 145, 125), 25))
        for x in np.arange(left + 4, right - 5, 8):
            for y in np.arange(top + 4, horizon - 6, 9):
                canvas.draw("rectangle", (x, y, x + 3, y + 4), (70, 80, 100))
    canvas.begin(TREE)
    for x in uniform(0, WIDTH, 2):
        for dx, dy in uniform(-7, 7, (9, 2)):
            box = (x + dx - 7, horizon + dy - 19, x + dx + 7, horizon + dy - 5)
            canvas.draw("ellipse", box, canvas.shade((45, 105, 45)))
    canvas.begin(GRASS)
    canvas.draw("rectangle", (0, horizon, WIDTH, HEIGHT), canvas.shade((120, 175, 85)))
    canvas.begin(ROAD)
    far, near = uniform(0.3, 0.7, 2) * WIDTH
    edges = [(far - 25, horizon), (far + 25, horizon), (near + 95, HEIGHT), (near - 95, HEIGHT)]
    canvas.draw("polygon", edges, canvas.shade((105, 105, 110), 8))
    canvas.draw("line", [(far, horizon), (near, HEIGHT)], (230, 230, 230))


def _thing(canvas: _Canvas, number: int, x: float, y: float, unit: float) -> None:
    """Draw an object that stands at (x, y). Its parts are measured from there in `unit`s."""

    def part(
        shape: str, left: float, top: float, right: float, bottom: float, color: tuple[int, ...]
    ) -> None:
        canvas.draw(
            shape, (x + left * unit, y - top * unit, x + right * unit, y - bottom * unit), color
        )

    canvas.begin(number)
    paint = canvas.shade((128, 128, 128), 120)
    if number == CAR:
        part("rectangle", -16, 11, 16, 3, paint)
        part("rectangle", -9, 18, 9, 11, paint)
        part("rectangle", -7, 16, 7, 12, (190, 220, 235))
        for wheel in (-13, 6):
            part("ellipse", wheel, 6, wheel + 7, -1, (20, 20, 20))
    elif number == PERSON:
        part("rectangle", -3, 10, 3, 0, canvas.shade((45, 45, 80)))
        part("rectangle", -5, 21, 5, 10, paint)
        part("ellipse", -3.5, 28, 3.5, 21, canvas.shade((205, 160, 125), 30))
    else:
        part("rectangle", -1.5, 14, 1.5, 0, (190, 190, 190))
        part("ellipse", -7, 27, 7, 13, canvas.shade((215, 35, 35)))
        part("rectangle", -4, 21, 4, 19, (245, 245, 245))


def _at_dusk(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add dim orange light, haze that thickens towards the sky, and sensor noise."""
    late = rng.uniform(0.3, 1)
    lit = picture * (1 - late * np.array([0.2, 0.4, 0.5]))
    haze = late * np.linspace(0.55, 0.25, HEIGHT)[:, None, None]
    return (
        lit * (1 - haze) + haze * np.array([150, 110, 120]) + rng.normal(0, 6 * late, picture.shape)
    )


def scene(rng: np.random.Generator, dusk: bool = False) -> tuple[np.ndarray, PanopticLabel]:
    canvas, horizon = _Canvas(rng), rng.uniform(0.4, 0.55) * HEIGHT
    _background(canvas, horizon)
    for y in np.sort(rng.uniform(horizon + 8, HEIGHT, rng.integers(3, 7))):  # far to near
        number = int(rng.choice([CAR, CAR, PERSON, PERSON, SIGN]))
        _thing(canvas, number, rng.uniform(10, WIDTH - 10), y, 0.4 + y / HEIGHT)
    picture = np.asarray(canvas.picture) + rng.normal(0, 3, (HEIGHT, WIDTH, 3))
    picture = _at_dusk(picture, rng) if dusk else picture
    label = PanopticLabel.of(torch.from_numpy(np.array(canvas.ids)), canvas.classes)
    return picture.clip(0, 255).astype(np.uint8), label.drop_empty()


def write(folder: Path, count: int, seed: int, dusk: bool = False, labelled: bool = True) -> None:
    """Write `count` scenes as a COCO panoptic set, or as a plain folder of pictures."""
    rng, pictures = np.random.default_rng(seed), folder / "images" if labelled else folder
    pictures.mkdir(parents=True, exist_ok=True)
    with writing(folder, CLASSES) if labelled else nullcontext() as writer:
        for name in (f"{number:04d}" for number in range(count)):
            picture, label = scene(rng, dusk)
            Image.fromarray(picture).save(pictures / f"{name}.png", compress_level=1)
            if writer:
                writer.add(name, f"{name}.png", label)
