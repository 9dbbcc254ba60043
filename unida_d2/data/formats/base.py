"""The kinds of dataset that this package reads itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...structures import Classes
from ...utils.errors import ErrorHandler, raise_error
from ..builtin import prepare
from ..builtin.layouts import SPLITS
from ..io.images import list_pictures
from .coco import annotations as coco_json
from .coco.annotations import Record
from .coco.layout import Layout


class Dataset(ABC):
    """Nothing is read until it is asked for."""

    @property
    @abstractmethod
    def labelled(self) -> bool: ...

    @abstractmethod
    def pictures(self) -> list[str]:
        """The picture files. No label image is read."""

    @abstractmethod
    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], dict[str, Any]]:
        """Records and metadata in Detectron2's standard form."""

    def _unlabelled(self) -> tuple[list[Record], dict[str, Any]]:
        return [{"file_name": file, "image_id": file} for file in self.pictures()], {}


def panoptic_metadata(classes: Classes) -> dict[str, Any]:
    fixed = {"evaluator_type": "coco_panoptic_seg", "ignore_label": 255, "label_divisor": 1000}
    return fixed | classes.to_metadata()


def _paths(layout: Layout) -> dict[str, str]:
    return {
        "panoptic_json": str(layout.json_file),
        "panoptic_root": str(layout.labels),
        "image_root": str(layout.images),
    }


@dataclass(frozen=True)
class PictureFolder(Dataset):
    folder: Path
    labelled = False

    def pictures(self) -> list[str]:
        return [str(file) for file in list_pictures(self.folder)]

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], dict[str, Any]]:
        return self._unlabelled()


@dataclass(frozen=True)
class CocoSet(Dataset):
    layout: Layout
    labelled = True

    def pictures(self) -> list[str]:
        """Those that the JSON lists: other sets may share their folder."""
        return coco_json.picture_files(self.layout)

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], dict[str, Any]]:
        records, classes = coco_json.load(self.layout, report)
        return records, panoptic_metadata(classes) | _paths(self.layout)


@dataclass(frozen=True)
class DownloadedSplit(Dataset):
    name: str  # in SPLITS
    folder: Path | None = None  # None: its usual place under DETECTRON2_DATASETS

    @property
    def labelled(self) -> bool:
        return bool(SPLITS[self.name].labels)

    @property
    def root(self) -> Path:
        return self.folder or SPLITS[self.name].download.root()

    def class_metadata(self) -> dict[str, Any]:
        coding = SPLITS[self.name].download.coding
        return panoptic_metadata(coding.classes) | {"class_members": coding.members}

    def pictures(self) -> list[str]:
        return SPLITS[self.name].picture_files(self.root.resolve())

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], dict[str, Any]]:
        if not self.labelled:
            return self._unlabelled()
        records, layout = prepare.load(self.name, SPLITS[self.name], self.root, report)
        return records, self.class_metadata() | _paths(layout)
