"""Decides what kind of dataset a path is."""

import os
from pathlib import Path

from ..utils.errors import UserError
from .builtin.layouts import is_download, splits_in
from .formats.base import CocoSet, Dataset, DownloadedSplit, PictureFolder
from .formats.coco.layout import Layout, json_files
from .io.folders import datasets_root, entries


def _existing(name: str) -> Path | None:
    paths = (Path(name).expanduser(), datasets_root() / name)
    return next((path for path in paths if name and path.exists()), None)


def absolute_name(name: str) -> str:
    """Return a path or FOLDER@SPLIT in absolute form, or unchanged if it does not exist."""
    folder, at, split = (name, "", "") if _existing(name) else name.rpartition("@")
    if (path := _existing(folder)) is None:
        return name
    # Links are kept, unless ".." follows one: dropping both would name another folder.
    return str(path.resolve() if os.pardir in path.parts else path.absolute()) + at + split


def datasets_at(name: str) -> dict[str, Dataset]:
    """The datasets in a folder or JSON file, each under a name that means it alone."""
    path = _existing(name)
    if path is None:
        return {name: _named_split(name)}
    if not path.is_dir():
        return {name: CocoSet(Layout.beside(path))}
    if files := json_files(path):
        return {name if len(files) == 1 else str(f): CocoSet(_layout(f)) for f in files}
    if is_download(path):
        return {f"{name}@{split}": DownloadedSplit(split, path) for split in splits_in(path)}
    return {name: PictureFolder(picture_folder(path))}


def _layout(json_file: Path) -> Layout:
    usual = Layout.in_folder(json_file.parent)
    return usual if usual.json_file == json_file else Layout.beside(json_file)


def _named_split(name: str) -> Dataset:
    """FOLDER@SPLIT, where the start of the split's name may be left out."""
    folder, _, wanted = name.rpartition("@")
    path = _existing(folder)
    if path is None:
        raise UserError(f"{name}: no such folder, file or registered dataset")
    splits = splits_in(path)
    for split in splits:
        if f"_{split}".endswith(f"_{wanted}"):
            return DownloadedSplit(split, path)
    raise UserError(f"{name}: {path} holds {', '.join(splits) or 'no known download'}")


def dataset_at(name: str) -> Dataset:
    found = datasets_at(name)
    if len(found) > 1:
        raise UserError(f"{name} holds several datasets; name one of {', '.join(found)}")
    return next(iter(found.values()))


def pictures_at(name: str) -> list[str]:
    """A set in our own layout gives all of its images/, whatever state its labels are in."""
    path = _existing(name)
    if path and path.is_dir() and picture_folder(path) != path:
        return PictureFolder(picture_folder(path)).pictures()
    return dataset_at(name).pictures()


def picture_folder(folder: Path) -> Path:
    """`folder`, or its images/ if it is a labelled set, whose id maps are not pictures."""
    layout = Layout.in_folder(folder)
    labelled = layout.labels.is_dir() or layout.json_file.is_file()
    return layout.images if labelled and layout.images.is_dir() else folder


def parts_of(name: str) -> dict[str, Dataset]:
    """`datasets_at`, or those of each subfolder if any of them is labelled."""
    found, path = datasets_at(name), _existing(name)
    if path is None or found != {name: PictureFolder(path)}:
        return found
    below = {k: v for p in entries(path) if p.is_dir() for k, v in datasets_at(str(p)).items()}
    return below if any(dataset.labelled for dataset in below.values()) else found
