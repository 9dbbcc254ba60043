"""Reads and writes the COCO panoptic format: a JSON file, and one PNG of segment ids per image."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..errors import UserError, blame
from ..structures import PanopticLabel
from .classes import Classes
from .images import open_picture

Record = dict[str, Any]  # one image in Detectron2's standard form


@dataclass(frozen=True)
class Layout:
    json_file: Path
    images: Path
    labels: Path

    @classmethod
    def in_folder(cls, folder: Path) -> "Layout":
        return cls(folder / "panoptic.json", folder / "images", folder / "panoptic")

    @classmethod
    def beside(cls, json_file: Path) -> "Layout":
        """Our own folders, or COCO's: annotations/panoptic_val.json has its images in val/."""
        here, split = json_file.parent, json_file.stem.removeprefix("panoptic_")
        above = json_file.absolute().parent.parent
        labels = _first_folder(json_file, "labels", [json_file.with_suffix(""), here / "panoptic"])
        places = [here / "images" / split, here / "images", here / split]
        places += [above / split, above / "images" / split, above / "images"]
        images = _first_folder(json_file, "images", [p for p in places if p != labels])
        return cls(json_file, images, labels)


def _first_folder(json_file: Path, what: str, places: list[Path]) -> Path:
    for place in places:
        if place.is_dir():
            return place
    raise UserError(f"{json_file}: its {what} are in none of {', '.join(map(str, places))}")


def load(layout: Layout) -> tuple[list[Record], Classes]:
    """The records and classes of a labelled set. Classes are numbered in the order of their ids."""
    with blame(layout.json_file, OSError, ValueError, TypeError, AttributeError):
        content = json.loads(layout.json_file.read_bytes())
        try:
            return _parse(content, layout)
        except KeyError as error:
            raise ValueError(f"not COCO panoptic: the field {error} is missing") from error


def _parse(content: Any, layout: Layout) -> tuple[list[Record], Classes]:
    classes = Classes.from_coco(sorted(content["categories"], key=lambda row: int(row["id"])))
    _check_unique("category id", (c.id for c in classes))
    _check_unique("category name", (c.key for c in classes))
    _check_unique("image id", (str(image["id"]) for image in content["images"]))
    _check_unique("annotation of image", (str(a["image_id"]) for a in content["annotations"]))
    numbers = {c.id: number for number, c in enumerate(classes)}
    annotations = {str(a["image_id"]): a for a in content["annotations"]}

    records = []
    for image in content["images"]:
        name, annotation = image["file_name"], annotations.pop(str(image["id"]), None)
        if annotation is None:
            raise ValueError(f"{name} has no annotation")
        segments = []
        for segment in annotation["segments_info"]:
            number = numbers.get(int(segment["category_id"]))
            if number is None:
                raise ValueError(f"{name} has the unlisted category {segment['category_id']}")
            segments.append(
                {
                    "id": int(segment["id"]),
                    "category_id": number,
                    "iscrowd": int(segment.get("iscrowd") or 0),
                    "isthing": classes[number].isthing,
                }
            )
        _check_unique(f"in {name}, segment id", (segment["id"] for segment in segments))
        records.append(
            {
                "image_id": image["id"],
                "file_name": str(layout.images / name.replace("\\", "/")),
                "pan_seg_file_name": str(
                    layout.labels / annotation["file_name"].replace("\\", "/")
                ),
                "segments_info": segments,
            }
        )
    if annotations:
        raise ValueError(f"image {next(iter(annotations))} is annotated but not listed in 'images'")
    if not records or not classes:
        raise ValueError(f"it lists no {'categories' if records else 'images'}")
    return records, classes


def _check_unique(what: str, values: Iterable[Hashable]) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise ValueError(f"{what} {value} occurs {count} times")


def read_label(record: Record) -> PanopticLabel:
    """A record's ground truth. Its PNG and its list of segments must hold the same ids."""
    path, segments = record["pan_seg_file_name"], record["segments_info"]
    with open_picture(path) as picture, blame(path, OSError):
        # The bytes R, G, B, 0 are the id R + 256 G + 65536 B in little-endian order.
        pixels = np.asarray(picture.convert("RGBA")).view("<u4")[..., 0] & 0xFFFFFF
    # Ids reach 2^24, so they are looked up once per run of equal pixels, not in a table.
    flat = pixels.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    found, runs = np.unique(flat[starts], return_inverse=True)
    rows = {segment["id"]: row for row, segment in enumerate(segments, 1)}
    if 0 in rows:
        raise UserError(f"{path}: the JSON lists a segment 0, but that id means unlabelled")
    absent, unlisted = rows.keys() - set(found.tolist()), set(found.tolist()) - rows.keys() - {0}
    if absent or unlisted:
        raise UserError(
            f"{path}: segment ids differ from the JSON's; only in the JSON: "
            f"{sorted(absent)[:10]}, only in the PNG: {sorted(unlisted)[:10]}"
        )
    table = np.array([rows.get(id_, 0) for id_ in found.tolist()])
    ids = np.repeat(table[runs], np.diff(starts, append=flat.size)).reshape(pixels.shape)
    return PanopticLabel.of(
        torch.from_numpy(ids),
        [segment["category_id"] for segment in segments],
        crowd=torch.tensor([bool(s.get("iscrowd")) for s in segments], dtype=torch.bool),
    )


def write_label(label: PanopticLabel, classes: Classes, path: Path) -> list[dict[str, Any]]:
    """Save the id map, and return its `segments_info` with the dataset's own category ids."""
    label = label.drop_empty().to("cpu")
    path.parent.mkdir(parents=True, exist_ok=True)
    rgba = label.ids.numpy().astype("<u4", order="C")[..., None].view(np.uint8)
    Image.fromarray(rgba[..., :3]).save(path, format="PNG", compress_level=3)
    boxes = label.boxes()
    boxes[:, 2:] -= boxes[:, :2]
    columns = {
        "id": range(1, len(label) + 1),
        "category_id": [classes[number].id for number in label.classes.tolist()],
        "iscrowd": label.crowd.int().tolist(),
        "area": label.areas().tolist(),
        "bbox": boxes.tolist(),
    }
    if label.probs is not None:
        columns["score"] = [round(score, 4) for score in label.scores().tolist()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class Writer:
    """Collects labels into `folder`/panoptic/ and, on `close`, `folder`/panoptic.json."""

    def __init__(self, folder: Path, classes: Classes) -> None:
        self.layout = Layout.in_folder(folder)
        self.classes = classes
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add(self, name: str, picture_name: str, label: PanopticLabel) -> None:
        """`name` is the image's id and, with ".png", the name of its label."""
        height, width = label.size
        segments = write_label(label, self.classes, self.layout.labels / f"{name}.png")
        self.images.append(
            {"id": name, "file_name": picture_name, "width": width, "height": height}
        )
        self.annotations.append(
            {"image_id": name, "file_name": f"{name}.png", "segments_info": segments}
        )

    def close(self) -> None:
        content = {
            "images": self.images,
            "annotations": self.annotations,
            "categories": self.classes.to_coco(),
        }
        self.layout.json_file.write_text(json.dumps(content))
