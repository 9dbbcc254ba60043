"""Writes labels as labelling tools do, without the package's writers, and reads sets back.

A scene is a list of (name, left, top, right, bottom) boxes, without their right and bottom edges.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from pycocotools import mask as coco_mask

from unida_d2.data.locate import labelled_dataset_at
from unida_d2.data.pairs import read_pair
from unida_d2.structures import Classes
from unida_d2.utils.errors import UserError

SIZE = HEIGHT, WIDTH = 24, 36
NAMES = ["car", "person"]
SCENE = [("car", 2, 2, 12, 12), ("car", 12, 4, 20, 9), ("person", 25, 10, 30, 22)]


def put(path, content):
    """Write an array as a picture, a dict as JSON, or text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    elif not isinstance(content, np.ndarray):
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    elif path.suffix == ".tif":
        tifffile.imwrite(path, content)
    else:
        Image.fromarray(content).save(path)
    return path


def photo(path, size=SIZE):
    return put(path, np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))


def painted(scene, values=None, dtype=np.uint8):
    """By default, the boxes are numbered from 1."""
    pixels = np.zeros(SIZE, dtype)
    for number, (name, left, top, right, bottom) in enumerate(scene, 1):
        pixels[top:bottom, left:right] = values[name] if values else number
    return pixels


def palette(pixels, colours=None):
    picture = Image.fromarray(pixels)
    picture.putpalette(colours or [(n * 37 + 11) % 256 for n in range(768)])
    return picture


def corners(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def polygon(*box):
    return [np.ravel(corners(*box)).tolist()]


def compressed(mask):
    rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def plain_rle(mask):
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=0))
    return {"size": list(mask.shape), "counts": np.diff([0, *edges, mask.size]).tolist()}


def coco_json(scenes, names=NAMES):
    """Polygons, compressed RLE and plain RLE take turns."""
    forms = (
        lambda row: polygon(*row[1:]),
        lambda row: compressed(painted([row])),
        lambda row: plain_rle(painted([row])),
    )
    rows = [(n, row) for n, scene in enumerate(scenes) for row in scene]
    return {
        "categories": [{"id": 9 - n, "name": name} for n, name in enumerate(names)],
        "images": [
            {"id": n, "file_name": f"{n}.png", "height": HEIGHT, "width": WIDTH}
            for n in range(len(scenes))
        ],
        "annotations": [
            {"id": k, "image_id": n, "category_id": 9 - names.index(row[0])}
            | {"segmentation": forms[k % 3](row)}
            for k, (n, row) in enumerate(rows)
        ],
    }


def write_coco(root, scenes, names=NAMES, file="annotations/instances_val.json", images="val"):
    for n in range(len(scenes)):
        photo(root / images / f"{n}.png")
    return put(root / file, coco_json(scenes, names))


def yolo_rows(scene, names=NAMES):
    rows = []
    for name, left, top, right, bottom in scene:
        shares = np.array(corners(left, top, right - 1, bottom - 1)) / (WIDTH, HEIGHT)
        rows.append(f"{names.index(name)} {' '.join(f'{x:.6f}' for x in shares.ravel())}\n")
    return "".join(rows)


def write_yolo(root, scenes, names=NAMES, images="images/train"):
    for n, scene in enumerate(scenes):
        photo(root / images / f"{n}.png")
        put(root / images.replace("images", "labels") / f"{n}.txt", yolo_rows(scene, names))
    return put(root / "data.yaml", f"train: {images}\nnames: {names}\n")


def shapes(scene):
    return [
        {"label": name, "points": corners(left, top, right - 1, bottom - 1), "group_id": None}
        for name, left, top, right, bottom in scene
    ]


def write_labelme(root, scenes, names=NAMES):
    put(root / "labels.txt", "\n".join(["__ignore__", "_background_", *names]))
    for n, scene in enumerate(scenes):
        photo(root / f"{n}.png")
        put(root / f"{n}.json", {"imagePath": f"{n}.png", "shapes": shapes(scene)})


def write_voc(root, scenes, names=NAMES):
    put(root / "class_names.txt", "\n".join(["_background_", *names]))
    for n, scene in enumerate(scenes):
        photo(root / f"JPEGImages/{n}.jpg")
        classes = painted(scene, {name: k for k, name in enumerate(names, 1)})
        put(root / f"SegmentationClass/{n}.png", palette(classes))
        put(root / f"SegmentationObject/{n}.png", palette(painted(scene)))


def write_masks(root, masks, picture="images/{}.png", mask="masks/{}.png"):
    for n, pixels in enumerate(masks):
        photo(root / picture.format(n))
        put(root / mask.format(n), pixels)


def write_object_masks(root, scenes):
    for n, scene in enumerate(scenes):
        photo(root / f"id{n}/images/id{n}.png")
        (root / f"id{n}/masks").mkdir()
        for k, row in enumerate(scene):
            put(root / f"id{n}/masks/{k}.png", painted([row]) * 255)


def segments(label, names):
    """A label without its order: each segment's name, crowd flag and pixels."""
    return {
        (names[number], crowd, frozenset(np.flatnonzero(label.ids.numpy() == row).tolist()))
        for row, (number, crowd) in enumerate(
            zip(label.classes.tolist(), label.crowd.tolist(), strict=True), 1
        )
    }


def expected(scene, name=None):
    ids = painted(scene)
    return {
        (name or row[0], False, frozenset(np.flatnonzero(ids == n).tolist()))
        for n, row in enumerate(scene, 1)
    }


def load(name):
    """Return a set's records and classes, read afresh."""
    records, metadata = labelled_dataset_at(str(name)).load()
    return records, Classes.from_metadata(metadata)


def read_back(name):
    """Return the `segments` of each picture. Ignored pixels are called "void"."""
    records, classes = load(name)
    return [segments(read_pair(record)[1], [*classes.names, "void"]) for record in records]


def areas(name):
    """Return the sorted names and areas of the first picture's segments."""
    return sorted((name, len(pixels)) for name, _, pixels in read_back(name)[0])


def kinds(name):
    return {c.name: c.isthing for c in load(name)[1]}


def snapshot(root):
    return {path: path.stat().st_mtime_ns for path in Path(root).rglob("*")}


def assert_refused(name, message):
    with pytest.raises(UserError, match=message) as error:
        read_back(name)
    assert "\n" not in str(error.value)
