"""Turns what the user calls a dataset (a catalog name, a folder, a JSON file) into records."""

import os
import pickle
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import UserError, blame
from . import coco_panoptic
from .classes import Classes
from .coco_panoptic import Layout, Record
from .images import list_pictures


def datasets_root() -> Path:
    return Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser()


def panoptic_metadata(layout: Layout, classes: Classes) -> dict[str, Any]:
    return {
        "panoptic_json": str(layout.json_file),
        "panoptic_root": str(layout.labels),
        "image_root": str(layout.images),
        "evaluator_type": "coco_panoptic_seg",
        "ignore_label": 255,
        "label_divisor": 1000,
        **classes.to_metadata(),
    }


def register_dataset(name: str) -> None:
    """Enter the labelled folder or JSON file at path `name` in Detectron2's catalogs, as `name`."""
    if name in DatasetCatalog:
        return
    path = _locate(name)
    layout = Layout.in_folder(path) if path.is_dir() else Layout.beside(path)
    if not layout.json_file.is_file():
        raise UserError(f"{name}: no labels; expected images/, panoptic/ and panoptic.json in it")
    records, classes = coco_panoptic.load(layout)
    DatasetCatalog.register(name, partial(pickle.loads, pickle.dumps(records)))  # a fast deep copy
    MetadataCatalog.get(name).set(**panoptic_metadata(layout, classes))


def labelled_records(name: str) -> list[Record]:
    register_dataset(name)
    records = _catalog_records(name)
    if "pan_seg_file_name" not in records[0]:
        raise UserError(f"{name}: this dataset has no panoptic labels")
    return records


def dataset_classes(name: str) -> Classes:
    register_dataset(name)
    classes = Classes.from_metadata(MetadataCatalog.get(name))
    if not classes:
        raise UserError(f"{name}: this dataset has no panoptic classes in its metadata")
    return classes


def source_classes(names: Sequence[str]) -> Classes:
    """The classes of `DATASETS.TRAIN`."""
    if not names:
        raise UserError("DATASETS.TRAIN is empty: name a labelled dataset")
    classes = dataset_classes(names[0])
    for name in names[1:]:
        if not dataset_classes(name).same_as(classes):
            raise UserError(f"DATASETS.TRAIN: {name} has other classes than {names[0]}")
    return classes


def picture_files(name: str) -> list[str]:
    """The pictures of any dataset, in an order that does not depend on its labels."""
    if name not in DatasetCatalog and (path := _locate(name)).is_dir():
        return [str(file) for file in list_pictures(picture_folder(path))]
    register_dataset(name)
    return sorted(record["file_name"] for record in _catalog_records(name))


def picture_folder(folder: Path) -> Path:
    """`folder`, or its images/ if it is a labelled set, whose id maps are not pictures."""
    layout = Layout.in_folder(folder)
    labelled = layout.labels.is_dir() or layout.json_file.is_file()
    return layout.images if labelled and layout.images.is_dir() else folder


def _catalog_records(name: str) -> list[Record]:
    with blame(name, OSError, AssertionError):  # how Detectron2's own readers miss their files
        records: list[Record] = DatasetCatalog.get(name)
    if not records:
        raise UserError(f"{name}: this dataset is empty")
    return records


def _locate(name: str) -> Path:
    for path in (Path(name).expanduser(), datasets_root() / name):
        if name and path.exists():
            return path
    raise UserError(f"{name}: no such folder, file or registered dataset")
