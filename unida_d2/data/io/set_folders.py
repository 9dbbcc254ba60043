"""Tells from the names of folders how far up a dataset reaches, and where its splits are."""

import os
import re
from pathlib import Path

from .folders import entries
from .label_files import is_label_folder, is_picture_folder

VERSION_FOLDER = re.compile(r"v\d+(\.\d+)*")  # as Mapillary Vistas has them
_SPLIT = re.compile(r"(train(ing)?|val(id|idation)?|test(ing)?|trainval)[ _-]?(\d+|set|data)?")
_MAX_LEVELS = 3


def is_split_folder(name: str) -> bool:
    return bool(_SPLIT.fullmatch(name.lower()))


def split_folders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if is_split_folder(path.name) and path.is_dir()]


def set_folders(folder: Path) -> list[Path]:
    """Return `folder` and the folders above it, up to the first that is no part of a layout."""
    found = [Path(os.path.abspath(folder))]
    while len(found) <= _MAX_LEVELS and _is_inner(found[-1]):
        found.append(found[-1].parent)
    return found


def _is_inner(folder: Path) -> bool:
    name, above = folder.name.lower(), folder.parent.name.lower()
    if is_split_folder(name) or VERSION_FOLDER.fullmatch(name) or above == "gt_panoptic":
        return True
    return is_label_folder(name) or is_picture_folder(name)


def sibling_splits(folder: Path) -> list[Path]:
    """Return the folders that are to the other splits what `folder` is to its own."""
    for top in set_folders(folder):
        if is_split_folder(top.name):
            below = os.path.relpath(folder, top)
            return [other / below for other in split_folders(top.parent) if other != top]
    return []
