"""Reads the JSON file of a COCO panoptic set, as any tool may have written it."""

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
from ...io.folders import FileIndex, files_below
from ...io.images import is_picture, pictures_below
from .layout import Layout

Record = dict[str, Any]  # one image in Detectron2's standard form
MAX_JSON_BYTES = 2 * 2**30  # COCO's train set has a tenth of this


def read_json(path: str | Path) -> Any:
    with as_user_error(path, OSError, ValueError, RecursionError):
        if os.path.getsize(path) > MAX_JSON_BYTES:
            raise UserError(f"{path}: larger than the limit of {MAX_JSON_BYTES // 2**30} GiB")
        return json.loads(Path(path).read_bytes())


@contextmanager
def without_collector() -> Iterator[None]:
    """Looking for garbage among a million new dictionaries takes as long as making them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def fields_of(subject: object) -> Iterator[None]:
    """Blame `subject` for a field that is missing, or of the wrong kind."""
    with as_user_error(subject, ValueError, TypeError, AttributeError, OverflowError):
        try:
            yield
        except KeyError as error:
            raise ValueError(f"the field {error} is missing") from error


def load(layout: Layout, report: ErrorHandler = raise_error) -> tuple[list[Record], Classes]:
    """The records and classes of a labelled set. Classes are numbered in the order of their ids."""
    with without_collector(), fields_of(layout.json_file):
        content = read_json(layout.json_file)
        if not isinstance(content, dict):
            raise ValueError("not COCO panoptic: expected 'categories' and 'annotations' in it")
        reader, records = _Reader(layout, content["categories"]), []
        for image, annotation in _pairs(content):
            name = image.get("file_name") or annotation.get("file_name") or image.get("id")
            with handle_errors(report), fields_of(f"{layout.json_file}: {name}"):
                records.append(reader.record(image, annotation))
        if not content["annotations"]:
            raise ValueError("it lists no images")
    reader.mention_unused(records)
    return records, reader.classes


def picture_files(layout: Layout) -> list[str]:
    """The pictures that the JSON lists, whether or not their labels are there."""
    index = FileIndex(layout.images, pictures_below(layout.images))
    with without_collector(), fields_of(layout.json_file):
        pairs = _pairs({"annotations": [], **read_json(layout.json_file)})
        if files := sorted(index.find(_picture_name(*pair)) for pair in pairs):
            return files
        raise ValueError("it lists no images")


def _picture_name(image: Record, annotation: Record) -> str:
    name: str = image.get("file_name") or os.path.splitext(annotation["file_name"])[0]
    return name.replace("_gtFine_leftImg8bit", "_leftImg8bit")  # a slip of Cityscapes' converter


def _pairs(content: Record) -> Iterator[tuple[Record, Record]]:
    """Each image with its annotation. One that is missing is empty."""
    images, annotations = content.get("images") or [], content["annotations"]
    joined = all("id" in i for i in images) and all("image_id" in a for a in annotations)

    def key(entry: Record, field: str) -> str:
        value = entry[field] if joined else os.path.splitext(entry["file_name"])[0]
        return str(whole_number(value) if isinstance(value, float) else value)

    _check_unique("image id", (key(image, "id") for image in images))
    _check_unique("annotation of image", (key(a, "image_id") for a in annotations))
    waiting = {key(annotation, "image_id"): annotation for annotation in annotations}
    for image in images:
        name = key(image, "id")
        yield {"id": name, **image}, waiting.pop(name, {})
    for name, annotation in waiting.items():
        yield {"id": annotation.get("image_id", name)}, annotation


class _Reader:
    def __init__(self, layout: Layout, categories: list[Record]) -> None:
        self.layout = layout
        self.classes = Classes.from_coco(sorted(categories, key=lambda c: whole_number(c["id"])))
        if not self.classes:
            raise ValueError("it lists no categories")
        _check_unique("category id", (c.id for c in self.classes))
        _check_unique("category name", (c.key for c in self.classes))
        self.numbers = {c.id: number for number, c in enumerate(self.classes)}
        self.pictures = FileIndex(layout.images, pictures_below(layout.images))
        self.labels = FileIndex(layout.labels, list(filter(is_picture, files_below(layout.labels))))

    def record(self, image: Record, annotation: Record) -> Record:
        if not annotation:
            raise ValueError("it has no annotation")
        segments = [self._segment(segment) for segment in annotation["segments_info"] or ()]
        _check_unique("segment id", (segment["id"] for segment in segments))
        label = annotation.get("file_name") or f"{os.path.splitext(image['file_name'])[0]}.png"
        return {
            "image_id": image["id"],
            "file_name": self.pictures.find(_picture_name(image, annotation)),
            "pan_seg_file_name": self.labels.find(label),
            "segments_info": segments,
        }

    def _segment(self, segment: Record) -> Record:
        number = self.numbers.get(whole_number(segment["category_id"]))
        if number is None:
            raise ValueError(f"it has the unlisted category {segment['category_id']}")
        return {
            "id": whole_number(segment["id"]),
            "category_id": number,
            "iscrowd": int(flag(segment.get("iscrowd") or 0)),
            "isthing": self.classes[number].isthing,
        }

    def mention_unused(self, records: list[Record]) -> None:
        used = {record["file_name"] for record in records}
        folder = self.layout.images
        if unused := [n for n in self.pictures.files if os.path.join(folder, n) not in used]:
            log_once(
                f"{folder}: {len(unused)} pictures have no label in {self.layout.json_file.name} "
                f"and are not used, such as {min(unused)}",
                logging.WARNING,
            )


def _check_unique(what: str, values: Iterable[Hashable]) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise ValueError(f"{what} {value} occurs {count} times")
