"""Build the mini-streets benchmark, in COCO panoptic format, from Cityscapes and KITTI semantics.

Fog and night are simulated on Cityscapes frames, with the help of their labels.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.formats.coco.panoptic import writing
from unida_d2.data.io.folders import datasets_root
from unida_d2.structures import PanopticLabel

SPLITS = Path(__file__).with_name("mini_streets_splits.txt")  # one "split frame" per line
GROUND, SKY, FIRST_THING = (1, 6, 7, 8, 9, 10, 22), 23, 24  # Cityscapes label ids

Frame = tuple[str, Image.Image, np.ndarray | None]  # name, picture, Cityscapes instance ids
Weather = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def label_ids(ids: np.ndarray) -> np.ndarray:
    return np.where(ids >= 1000, ids // 1000, ids)


def depth(ids: np.ndarray) -> np.ndarray:
    """Metres on a flat ground; whatever stands on it takes the depth of the ground below it."""
    label, (h, w) = label_ids(ids), ids.shape
    rows = np.broadcast_to(np.arange(h)[:, None], (h, w))
    foot = np.minimum.accumulate(np.where(np.isin(label, GROUND), rows, h - 1)[::-1])[::-1]
    metres = np.clip(2.7 * h / np.maximum(foot - 0.41 * h, 1), 4, 150).astype(np.float32)
    raised = cv2.blur(metres, (31, 1)) * (1 + 4 * np.clip((foot - rows) / h - 0.15, 0, 1))
    return cv2.GaussianBlur(np.where(label == SKY, 300, raised).astype(np.float32), (0, 0), 4)


def fog(image: np.ndarray, ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    t = np.exp(-rng.uniform(0.015, 0.025) * depth(ids))[..., None]
    return image * t + rng.uniform(0.72, 0.86) * np.array([0.98, 1, 1.01]) * (1 - t)


def night(image: np.ndarray, ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    h, w = ids.shape
    y, x = np.mgrid[:h, :w]
    light = np.full((h, w, 3), (0.07, 0.07, 0.09))
    for _ in range(4):
        distance = (x - rng.uniform(0, w)) ** 2 + (y - rng.uniform(0.3, 1) * h) ** 2
        glow = np.exp(-distance / (0.35 * h) ** 2)
        light += glow[..., None] * rng.uniform(0.2, 0.6) * np.array([1, 0.6, 0.25])
    near_sky = cv2.dilate((label_ids(ids) == SKY).astype(np.float32), np.ones((11, 11)))
    sky = cv2.GaussianBlur(near_sky, (0, 0), 1.5)[..., None]
    linear = (image**2.2 * (1 - sky) + np.minimum(image**2.2, 0.03) * sky) * light
    return np.clip(linear, 0, 1) ** (1 / 2.2) + rng.normal(0, 0.012, image.shape)


def _picture(path: Path, size: tuple[int, int]) -> Image.Image:
    return Image.open(path).convert("RGB").resize(size, Image.Resampling.LANCZOS)


def _ids(path: Path, size: tuple[int, int]) -> np.ndarray:
    return np.array(Image.open(path).resize(size, Image.Resampling.NEAREST)).astype(np.int64)


def cityscapes(root: Path, names: list[str], weather: Weather | None) -> Iterator[Frame]:
    rng = np.random.default_rng(0)
    for name in names:
        stem = f"train/{name.split('_')[0]}/{name}"
        image = _picture(root / f"leftImg8bit/{stem}_leftImg8bit.png", (512, 256))
        ids = _ids(root / f"gtFine/{stem}_gtFine_instanceIds.png", (512, 256))
        if weather:
            changed = np.clip(weather(np.array(image) / 255, ids, rng), 0, 1)
            image = Image.fromarray((changed * 255).round().astype(np.uint8))
        yield name, image, ids


def kitti(root: Path, names: list[str]) -> Iterator[Frame]:
    for name in names:
        part, stem = name.split("_", 1)
        ids = None
        if part == "training":
            label, number = np.divmod(_ids(root / f"{part}/instance/{stem}.png", (640, 192)), 256)
            ids = np.where((label >= FIRST_THING) & (number > 0), label * 1000 + number, label)
        yield name, _picture(root / f"{part}/image_2/{stem}.png", (640, 192)), ids


def as_label(ids: np.ndarray) -> PanopticLabel:
    """A thing class's id without an instance number is a crowd. Unlisted classes are void."""
    values, rows = np.unique(ids, return_inverse=True)
    numbers = {c.id: number for number, c in enumerate(CITYSCAPES)}
    label = PanopticLabel.of(
        torch.from_numpy(rows.reshape(ids.shape) + 1),
        [numbers.get(id_, -1) for id_ in label_ids(values).tolist()],
        crowd=torch.from_numpy((values >= FIRST_THING) & (values < 1000)),
    )
    return label.select(label.classes >= 0)


def write(folder: Path, frames: Iterable[Frame], labelled: bool) -> None:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    with writing(folder, CITYSCAPES) if labelled else nullcontext() as writer:
        for name, image, ids in frames:
            image.save(folder / "images" / f"{name}.jpg", quality=84, optimize=True)
            if writer and ids is not None:
                writer.add(name, f"{name}.jpg", as_label(ids))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "datasets",
        nargs="?",
        type=Path,
        default=datasets_root(),
        help="holds cityscapes/ and kitti_semantics/",
    )
    parser.add_argument("output", nargs="?", type=Path, help="default: DATASETS/mini_streets")
    args = parser.parse_args()
    for needed in ("cityscapes", "kitti_semantics"):
        if not (args.datasets / needed).is_dir():
            parser.error(f"{args.datasets / needed}: no such folder; see datasets/README.md")
    splits = defaultdict(list)
    for split, name in map(str.split, SPLITS.read_text().splitlines()):
        splits[split].append(name)
    splits["kitti_labelled"] = splits["kitti_train"]  # for the table of few labels
    weathers: dict[str, Weather] = {"fog": fog, "night": night}
    for split, names in splits.items():
        print(f"{split}: {len(names)} frames")
        domain, use = split.split("_")
        if domain == "kitti":
            frames = kitti(args.datasets / "kitti_semantics", names)
        else:
            frames = cityscapes(args.datasets / "cityscapes", names, weathers.get(domain))
        folder = (args.output or args.datasets / "mini_streets") / split
        write(folder, frames, labelled=domain == "day" or use != "train")


if __name__ == "__main__":
    main()
