"""Reads the JSON file of a COCO panoptic set, allowing for how different tools write it."""

import gc
import json
import logging
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ....structures import Classes
from ....structures.classes import flag, whole_number
from ....utils.errors import (
    ErrorHandler,
    UserError,
    as_user_error,
    handle_errors,
    log_once,
    raise_error,
)
from ...io.folders import files_below
from ...io.images import is_picture, pictures_below
from ..base import Record
from ..class_file import ClassFile
from .layout import Layout, file_index, usual_folders
from .search import find_id_maps, find_pictures

MAX_JSON_BYTES = 2 * 2**30  # COCO's train set has a tenth of this


def read_json(path: str | Path) -> Any:
    with as_user_error(path, OSError, ValueError, RecursionError):
        if os.path.getsize(path) > MAX_JSON_BYTES:
            raise UserError(f"{path}: larger than the limit of {MAX_JSON_BYTES // 2**30} GiB")
        return json.loads(Path(path).read_bytes())


@contextmanager
def without_collector() -> Iterator[None]:
    """Pause the garbage collector, which doubles the time to create many dictionaries."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def fields_of(subject: object) -> Iterator[None]:
    """Turn a missing or mistyped field into a `UserError` that names `subject`."""
    with as_user_error(subject, ValueError, TypeError, AttributeError, OverflowError):
        try:
            yield
        except KeyError as error:
            raise ValueError(f"the field {error} is missing") from error


def locate(json_file: Path, with_labels: bool = True) -> Layout:
    """Find a JSON file's folders: the usual ones, or else wherever the files that it names are."""
    images, labels = usual_folders(json_file)
    labels = labels or (None if with_labels else json_file.parent)
    if not (images and labels):
        with without_collector(), fields_of(json_file):
            content = {"annotations": [], **_content(json_file)}
            if "partial" in (content.get("info") or ()):  # from `predict`, which keeps no pictures
                images = images or json_file.parent / "images"
            pairs = list(_pairs(content))
            labels = labels or find_id_maps(json_file, (_label_name(*pair) for pair in pairs))
            images = images or find_pictures(json_file, (_picture_name(*pair) for pair in pairs))
    return Layout(json_file, images, labels)


def _content(json_file: Path) -> Record:
    content = read_json(json_file)
    if not isinstance(content, dict) or not content.keys() & {"images", "annotations"}:
        raise ValueError("not a COCO dataset: expected 'categories' and 'annotations' in it")
    return content


def load(layout: Layout, report: ErrorHandler = raise_error) -> tuple[list[Record], Classes]:
    """Return a set's records and classes. Classes are numbered in the order of their ids."""
    with without_collector(), fields_of(layout.json_file):
        content = _content(layout.json_file)
        if isinstance(info := content.get("info"), dict) and info.get("partial") is True:
            log_once(f"{layout.json_file}: `predict` did not finish this file", logging.WARNING)
        reader, records = _Reader(layout, content["categories"]), []
        for image, annotation in _pairs(content):
            name = image.get("file_name") or annotation.get("file_name") or image.get("id")
            with handle_errors(report), fields_of(f"{layout.json_file}: {name}"):
                records.append(reader.record(image, annotation))
        if not content["annotations"]:
            raise ValueError("it lists no images")
    reader.pictures.log_guesses(layout.json_file)
    reader.labels.log_guesses(layout.json_file)
    reader.warn_of_unused_pictures(records)
    return records, reader.classes


def picture_files(layout: Layout) -> list[str]:
    """Return the pictures that the JSON lists, whether or not their labels exist."""
    index = file_index(layout.json_file, layout.images, pictures_below(layout.images))
    with without_collector(), fields_of(layout.json_file):
        pairs = _pairs({"annotations": [], **read_json(layout.json_file)})
        if files := sorted(index.find(_picture_name(*pair)) for pair in pairs):
            index.log_guesses(layout.json_file)
            return files
        raise ValueError("it lists no images")


def _picture_name(image: Record, annotation: Record) -> str:
    name: str = image.get("file_name") or os.path.splitext(annotation["file_name"])[0]
    name = name.replace("_gtFine_leftImg8bit", "_leftImg8bit")  # a bug in cityscapesscripts
    return name.replace("_gt_panoptic", "_rgb_anon")  # ACDC


def _label_name(image: Record, annotation: Record) -> str:
    return annotation.get("file_name") or f"{os.path.splitext(image['file_name'])[0]}.png"


def id_key(value: object) -> str:
    """Return one spelling for an image id that may be written as 7, 7.0 or "7"."""
    return str(whole_number(value) if isinstance(value, float) else value)


def _pairs(content: Record) -> Iterator[tuple[Record, Record]]:
    """Yield each image with its annotation, which is {} if it has none."""
    images, annotations = content.get("images") or [], content["annotations"]
    joined = all("id" in i for i in images) and all("image_id" in a for a in annotations)

    def key(entry: Record, field: str) -> str:
        return id_key(entry[field] if joined else os.path.splitext(entry["file_name"])[0])

    check_unique("image id", (key(image, "id") for image in images))
    check_unique("annotation of image", (key(a, "image_id") for a in annotations))
    waiting = {key(annotation, "image_id"): annotation for annotation in annotations}
    for image in images:
        name = key(image, "id")
        yield {"id": name, **image}, waiting.pop(name, {})
    for name, annotation in waiting.items():
        yield {"id": annotation.get("image_id", name)}, annotation


class _Reader:
    def __init__(self, layout: Layout, categories: list[Record]) -> None:
        self.layout = layout
        listed = Classes.from_coco(sorted(categories, key=lambda c: whole_number(c["id"])))
        self.classes = ClassFile.of(layout.json_file.parent).with_kinds(listed)
        if not self.classes:
            raise ValueError("it lists no categories")
        check_unique("category id", (c.id for c in self.classes))
        check_unique("category name", (c.key for c in self.classes))
        self.numbers = {c.id: number for number, c in enumerate(self.classes)}
        self.pictures = file_index(layout.json_file, layout.images, pictures_below(layout.images))
        self.labels = file_index(
            layout.json_file, layout.labels, list(filter(is_picture, files_below(layout.labels)))
        )

    def record(self, image: Record, annotation: Record) -> Record:
        if not annotation:
            raise ValueError("it has no annotation")
        segments = [self._segment(segment) for segment in annotation["segments_info"] or ()]
        # Where an id is its class's colour, each region of a stuff class repeats it.
        segments = list(
            {
                n if s["isthing"] else (s["id"], s["category_id"]): s
                for n, s in enumerate(segments)
            }.values()
        )
        check_unique("segment id", (segment["id"] for segment in segments))
        return {
            "image_id": image["id"],
            "file_name": self.pictures.find(_picture_name(image, annotation)),
            "pan_seg_file_name": self.labels.find(_label_name(image, annotation)),
            "segments_info": segments,
        }

    def _segment(self, segment: Record) -> Record:
        number = self.numbers.get(whole_number(segment["category_id"]))
        if number is None:
            raise ValueError(f"it has the unlisted category {segment['category_id']}")
        return {
            "id": whole_number(segment["id"]),
            "category_id": number,
            "iscrowd": int(flag(segment.get("iscrowd") or 0, "iscrowd")),
            "isthing": self.classes[number].isthing,
        }

    def warn_of_unused_pictures(self, records: list[Record]) -> None:
        used = {record["file_name"] for record in records}
        folder = self.layout.images
        if unused := [n for n in self.pictures.files if os.path.join(folder, n) not in used]:
            log_once(
                f"{folder}: {len(unused)} pictures have no label in {self.layout.json_file.name} "
                f"and are not used, such as {min(unused)}",
                logging.WARNING,
            )


def check_unique(what: str, values: Iterable[Hashable]) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise ValueError(f"{what} {value} occurs {count} times")
