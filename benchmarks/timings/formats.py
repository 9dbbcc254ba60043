"""Reading labels in the formats of labelling tools, beside each tool's own conversion."""

import contextlib
import io
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw
from pycocotools.coco import COCO

from unida_d2.data.locate import labelled_dataset_at

from .clock import Options, Row, Timing

_HEIGHT, _WIDTH, _OBJECTS, _POINTS = 480, 640, 7, 24  # about as in COCO
Scenes = list[np.ndarray]  # for each picture, (objects, points, 2) x and y
Masks = Iterator[list[np.ndarray]]  # for each picture, a full-size mask of each object


def _scenes(count: int) -> Scenes:
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, _POINTS, endpoint=False)
    shape = count, _OBJECTS
    radii = rng.uniform(10, 90, (*shape, 1, 1)) * rng.uniform(0.8, 1.2, (*shape, _POINTS, 1))
    centres = rng.uniform(0, (_WIDTH, _HEIGHT), (*shape, 1, 2))
    points = centres + radii * np.stack([np.cos(angles), np.sin(angles)], 1)
    return list(points.clip(0, (_WIDTH - 1, _HEIGHT - 1)).round(2))


def _write_pictures(root: Path, count: int) -> None:
    """Links to one picture, since no side decodes them."""
    (root / "images").mkdir(parents=True)
    Image.new("RGB", (_WIDTH, _HEIGHT)).save(root / ".picture.jpg")
    for number in range(count):
        (root / f"images/{number}.jpg").symlink_to(root / ".picture.jpg")


def _write_coco(root: Path, scenes: Scenes) -> None:
    size = {"height": _HEIGHT, "width": _WIDTH}
    content = {
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, _OBJECTS + 1)],
        "images": [{"id": n, "file_name": f"{n}.jpg", **size} for n in range(len(scenes))],
        "annotations": [
            {"id": n * _OBJECTS + k, "image_id": n, "category_id": k + 1, "iscrowd": 0}
            | {"segmentation": [points.ravel().tolist()]}
            for n, scene in enumerate(scenes)
            for k, points in enumerate(scene)
        ],
    }
    (root / "instances_train.json").write_text(json.dumps(content))


def _pycocotools(root: Path, count: int) -> Masks:
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(root / "instances_train.json")
    return ([coco.annToMask(each) for each in coco.imgToAnns[n]] for n in range(count))


def _write_yolo(root: Path, scenes: Scenes) -> None:
    (root / "labels").mkdir()
    (root / "data.yaml").write_text(f"train: images\nnc: {_OBJECTS}\n")
    for number, scene in enumerate(scenes):
        shares = (scene / (_WIDTH, _HEIGHT)).reshape(_OBJECTS, -1)
        rows = (f"{k} {' '.join(f'{x:.6f}' for x in row)}\n" for k, row in enumerate(shares))
        (root / f"labels/{number}.txt").write_text("".join(rows))


def _like_ultralytics(root: Path, count: int) -> Masks:
    for number in range(count):
        with Image.open(root / f"images/{number}.jpg") as picture:
            size = picture.size
        masks = []
        for row in (root / f"labels/{number}.txt").read_text().splitlines():
            points = np.array(row.split()[1:], np.float32).reshape(-1, 2) * size
            masks.append(cv2.fillPoly(np.zeros(size[::-1], np.uint8), [points.astype(np.int32)], 1))
        yield masks


def _write_labelme(root: Path, scenes: Scenes) -> None:
    for number, scene in enumerate(scenes):
        shapes = [{"label": f"class {k}", "points": p.tolist()} for k, p in enumerate(scene)]
        content = {"imagePath": f"{number}.jpg", "shapes": shapes}
        (root / f"images/{number}.json").write_text(json.dumps(content))


def _like_labelme(root: Path, count: int) -> Masks:
    for number in range(count):
        masks = []
        for shape in json.loads((root / f"images/{number}.json").read_bytes())["shapes"]:
            canvas = Image.new("L", (_WIDTH, _HEIGHT))
            ImageDraw.Draw(canvas).polygon(list(map(tuple, shape["points"])), 1, 1)
            masks.append(np.array(canvas, bool))
        yield masks


def _since(start: float) -> Timing:
    return Timing([1000 * (time.process_time() - start)])


def _ours(root: Path, count: int) -> Timing:
    start = time.process_time()
    records, _ = labelled_dataset_at(str(root)).load()
    assert len(records) == count
    return _since(start)


def _theirs(read: Callable[[Path, int], Masks], root: Path, count: int) -> dict[str, Timing]:
    """Time a tool's masks of single objects, and also a converter that saves them as one PNG."""
    start, saving, folder = time.process_time(), 0.0, tempfile.mkdtemp(dir=root.parent)
    for number, masks in enumerate(read(root, count)):
        drawn, ids = time.process_time(), np.zeros_like(masks[0], np.uint8)
        for id_, mask in enumerate(masks, 1):
            np.copyto(ids, id_, where=mask.view(bool))
        Image.fromarray(ids).save(f"{folder}/{number}.png")
        saving += time.process_time() - drawn
    return {"their masks, saved": _since(start), "their masks alone": _since(start + saving)}


def formats(options: Options) -> Iterator[Row]:
    """Converting labels of 640x480 with 7 polygons each, in processor time"""
    for name, count, write, read in (
        ("COCO instances", 20_000, _write_coco, _pycocotools),
        ("YOLO", 2_000, _write_yolo, _like_ultralytics),
        ("LabelMe", 2_000, _write_labelme, _like_labelme),
    ):
        root = Path(tempfile.mkdtemp(dir=options.folder))
        _write_pictures(root, count)
        write(root, _scenes(count))
        ours = {"ours": _ours(root, count), "ours again": _ours(root, count)}
        yield Row(f"{count} of {name}", ours | _theirs(read, root, count))
