"""Finds COCO JSON files in the layouts of other datasets and of labelling tools."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ....utils.errors import ErrorHandler, raise_error
from ...io.folders import entries, inside
from ...io.label_files import label_folder
from ...io.set_folders import VERSION_FOLDER
from ..base import Dataset, Format, Metadata, Record, register_format
from ..json_kinds import INSTANCES_NAME, Kind, json_kind
from .dataset import LocatedSet
from .instances import InstanceSet
from .layout import split_name

_MAX_PARSED = 20  # JSON files of a folder; more than these are not one per split
_MAX_DEPTH = 2  # as in v2.0/panoptic/ and gt_panoptic/fog/
_LABEL_NAME = re.compile(r"annot|coco|label|train|val|test", re.IGNORECASE)


def _json_files(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.suffix.lower() == ".json"]


@dataclass(frozen=True)
class ImageList(Dataset):
    """The pictures that a JSON file without annotations lists."""

    json_file: Path
    labelled = False

    def pictures(self) -> list[str]:
        return InstanceSet(self.json_file).pictures()

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        return self.unlabelled_records(), {}


@register_format
class CocoFileFormat(Format):
    """A JSON file that is named directly, and is not panoptic."""

    order = 11

    def find(self, path: Path) -> dict[str, Dataset]:
        if not path.is_file() or "panoptic" in path.name.lower():
            return {}
        kind = Kind.INSTANCES if INSTANCES_NAME.fullmatch(path.name) else json_kind(path)
        if kind is Kind.INSTANCES:
            return {"": InstanceSet(path)}
        return {"": ImageList(path)} if kind is Kind.IMAGE_LIST else {}


@register_format
class NestedPanopticFormat(Format):
    """The layouts of LaRS, Mapillary Vistas and ACDC."""

    order = 30
    labels_only = True

    def find(self, path: Path) -> dict[str, Dataset]:
        files = [f for f in self._named(path, 0) if self._is_panoptic(f)] if path.is_dir() else []
        stems = [file.stem for file in files]
        return {
            f"{f.parent.name}_{f.stem}" if stems.count(f.stem) > 1 else f.stem: LocatedSet(f)
            for f in files
        }

    def _named(self, folder: Path, depth: int) -> Iterator[Path]:
        for path in entries(folder):
            name = path.name.lower()
            if name.endswith(".json"):
                if "panoptic" in name:
                    yield path
            elif depth < _MAX_DEPTH:
                inner = label_folder(name) or VERSION_FOLDER.fullmatch(name)
                if (inner or (depth and "panoptic" in folder.name.lower())) and path.is_dir():
                    yield from self._named(path, depth + 1)

    @staticmethod
    def _is_panoptic(file: Path) -> bool:
        """A large file is taken by its name, since parsing it takes long."""
        return os.path.getsize(file) > 2**20 or json_kind(file) in (Kind.PANOPTIC, Kind.UNREADABLE)


@register_format
class CocoInstancesFormat(Format):
    order = 40
    labels_only = True

    def find(self, path: Path) -> dict[str, Dataset]:
        files = _json_files(path) + _json_files(inside(path, "annotations"))
        # `predict` also writes a bare list of detections as instances.json.
        found = [
            file
            for file in files
            if INSTANCES_NAME.fullmatch(file.name)
            and (file.name != "instances.json" or json_kind(file) is not Kind.OTHER)
        ]
        if not found and len(files) <= _MAX_PARSED:
            found = [file for file in files if self._is_instances(file)]
        return {split_name(file): InstanceSet(file) for file in found}

    @staticmethod
    def _is_instances(file: Path) -> bool:
        kind = json_kind(file)
        damaged = kind is Kind.UNREADABLE and _LABEL_NAME.search(file.stem)
        return kind is Kind.INSTANCES or bool(damaged)
