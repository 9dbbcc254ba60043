"""Turns what the user calls a dataset (a catalog name, a folder, a JSON file) into records."""

import pickle
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..structures import Classes
from ..utils.errors import UserError, as_user_error
from .formats.base import CocoSet, Dataset
from .formats.coco.annotations import Record, without_collector
from .formats.coco.layout import Layout
from .locate import absolute_name, dataset_at, pictures_at

BUILT_IN: dict[str, Dataset] = {}
_PATHS: set[str] = set()  # the catalog's names that `register_dataset` entered
_SEPARATED: dict[str, tuple[bytes, dict[str, Any]]] = {}


def register_lazily(name: str, dataset: Dataset, known_metadata: dict[str, Any]) -> None:
    """The paths in its metadata are set when it is first listed."""
    BUILT_IN[name] = dataset
    DatasetCatalog.register(name, partial(_load_built_in, name))
    MetadataCatalog.get(name).set(**known_metadata)


def _load_built_in(name: str) -> list[Record]:
    records, metadata = BUILT_IN[name].load()
    vars(MetadataCatalog.get(name)).update(metadata)
    return records


def dataset_path(name: str) -> str:
    """Return a dataset's path in absolute form. A name in the catalog is returned unchanged."""
    return name if name in DatasetCatalog and name not in _PATHS else absolute_name(name)


def register_dataset(name: str) -> None:
    """Enter the labelled folder or JSON file at path `name` in Detectron2's catalogs, as `name`."""
    if name in DatasetCatalog:
        return
    dataset = dataset_at(name)
    if not dataset.labelled:
        raise UserError(f"{name}: no labels; expected images/, panoptic/ and panoptic.json in it")
    records, metadata = dataset.load()
    DatasetCatalog.register(name, partial(_copy, pickle.dumps(records)))
    MetadataCatalog.get(name).set(**metadata)
    _PATHS.add(name)


def _copy(pickled: bytes) -> list[Record]:
    with without_collector():
        records: list[Record] = pickle.loads(pickled)  # a fast deep copy of what we made
    return records


def separated_set(name: str) -> CocoSet | None:
    """For one of Detectron2's `*_separated` datasets, the panoptic files that it was made from."""
    metadata = MetadataCatalog.get(name)
    paths = [metadata.get(key) for key in ("panoptic_json", "image_root", "panoptic_root")]
    if metadata.get("sem_seg_root") and all(paths):
        return CocoSet(Layout(*map(Path, paths)))
    return None


def _separated(name: str) -> tuple[bytes, dict[str, Any]] | None:
    if name not in _SEPARATED and (dataset := separated_set(name)):
        records, metadata = dataset.load()
        _SEPARATED[name] = pickle.dumps(records), metadata
    return _SEPARATED.get(name)


def labelled_records(name: str) -> list[Record]:
    register_dataset(name)
    records = _copy(loaded[0]) if (loaded := _separated(name)) else catalog_records(name)
    if "pan_seg_file_name" not in records[0]:
        raise UserError(f"{name}: this dataset has no panoptic labels")
    return records


def dataset_classes(name: str) -> Classes:
    register_dataset(name)
    loaded = _separated(name)
    classes = Classes.from_metadata(loaded[1] if loaded else vars(MetadataCatalog.get(name)))
    if not classes:
        raise UserError(f"{name}: this dataset has no panoptic labels, or no classes for them")
    return classes


def picture_files(name: str) -> list[str]:
    """The pictures of any dataset, in an order that does not depend on its labels."""
    if name not in DatasetCatalog or name in _PATHS:
        return pictures_at(name)
    if dataset := BUILT_IN.get(name) or separated_set(name):
        return sorted(dataset.pictures())
    return sorted(record["file_name"] for record in catalog_records(name))


def catalog_records(name: str) -> list[Record]:
    with as_user_error(
        name, OSError, AssertionError
    ):  # how Detectron2's own readers miss their files
        records: list[Record] = DatasetCatalog.get(name)
    if not records:
        raise UserError(f"{name}: this dataset is empty")
    return records
