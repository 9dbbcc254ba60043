"""Finds and loads datasets in the COCO panoptic format."""

from dataclasses import dataclass
from pathlib import Path

from ....utils.errors import ErrorHandler, raise_error
from ...io.images import list_pictures
from ..base import Dataset, Format, Metadata, Record, panoptic_metadata, register_format
from ..class_file import ClassFile
from . import annotations
from .layout import Layout, json_files, picture_folder


@dataclass(frozen=True)
class CocoSet(Dataset):
    layout: Layout
    # If true, `pictures` lists the whole picture folder and does not read the JSON. If false, it
    # gives only the pictures that the JSON lists, since other sets may share their folder.
    owns_folder: bool = False
    labelled = True

    def pictures(self) -> list[str]:
        if self.owns_folder:
            return [str(file) for file in list_pictures(self.layout.images)]
        return annotations.picture_files(self.layout)

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        records, classes = annotations.load(self.layout, report)
        class_file = {"class_file": str(ClassFile.of(self.layout.json_file.parent).path)}
        return records, panoptic_metadata(classes) | self.layout.to_metadata() | class_file


@dataclass(frozen=True)
class LocatedSet(Dataset):
    """A JSON file whose folders are looked for when it is read."""

    json_file: Path
    owns_folder: bool = False
    labelled = True

    def pictures(self) -> list[str]:
        layout = annotations.locate(self.json_file, with_labels=False)
        return CocoSet(layout, self.owns_folder).pictures()

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        return CocoSet(annotations.locate(self.json_file)).load(report)


@register_format
class CocoPanopticFormat(Format):
    order = 12  # it takes any file

    def find(self, path: Path) -> dict[str, Dataset]:
        if not path.is_dir():
            return {"": LocatedSet(path)}
        files, usual = json_files(path), Layout.in_folder(path)
        owns_folder = len(files) == 1 and picture_folder(path) != path
        found: dict[str, Dataset] = {}
        for file in files:
            split = f"{file.parent.name}_{file.stem}" if file.stem in found else file.stem
            in_place = file == usual.json_file and picture_folder(path) != path
            found[split] = CocoSet(usual, True) if in_place else LocatedSet(file, owns_folder)
        return found
