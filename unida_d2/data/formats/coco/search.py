"""Looks through a set's folders for the files that a COCO JSON file names."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from ....utils.errors import UserError
from ....utils.names import normalize_name
from ...io.folders import files_below, inside
from ...io.images import is_picture
from ...io.label_files import is_picture_folder, label_folder
from ...io.set_folders import set_folders
from ...io.splits import split_words
from .layout import json_splits, split_name

_DRAWINGS = re.compile(r"(^|/)(overlays|visuali[sz]ations?)(/|$)")
_Test = Callable[[str], object]  # of a folder's relative path, in lower case


def find_pictures(json_file: Path, names: Iterable[str]) -> Path:
    """Return the folder below which the pictures `names` are."""

    def allowed(folder: str) -> bool:
        return not (label_folder(folder) or _DRAWINGS.search(folder))

    usual: list[_Test] = [
        lambda folder: not folder,
        lambda f: any(map(is_picture_folder, f.split("/"))),
    ]
    return _search(json_file, "images", names, allowed, usual)


def find_id_maps(json_file: Path, names: Iterable[str]) -> Path:
    """Return the folder below which the id maps `names` are."""

    def allowed(folder: str) -> bool:
        return not any(map(is_picture_folder, folder.split("/")))

    return _search(json_file, "labels", names, allowed, [lambda folder: "panoptic" in folder])


def _search(
    json_file: Path, what: str, names: Iterable[str], allowed: _Test, preferred: list[_Test]
) -> Path:
    """Try the JSON's folder and then each one above it in the set, until some names are found."""
    names, own, splits = list(names), split_name(json_file), json_splits(json_file)
    preferred = [lambda f: own in f.split("/"), lambda f: split_words(f) & splits, *preferred]
    tops, elsewhere = set_folders(json_file.parent), ""
    places = tops
    if what == "images":  # never among the id maps, but perhaps in images/ beside the JSON's folder
        places = [top for top in tops if "panoptic" not in os.path.relpath(top, tops[-1]).lower()]
        places += [inside(tops[0].parent, "images")] * (len(tops) == 1)
    for top in places:
        tree, found = _Tree(top, allowed), set()
        for name in names:
            folders = tree.folders_of(name, any_suffix=what == "images")
            if others := [f for f in folders if splits and _first_split(f) - splits]:
                elsewhere = f"; {top / others[0]} has {name}, but is the folder of another split"
                folders = [folder for folder in folders if folder not in others]
            for test in preferred if len(folders) > 1 else ():
                folders = [folder for folder in folders if test(folder.lower())] or folders
            if len(folders) > 1:
                raise UserError(
                    f"{json_file}: {name} is in both {top / folders[0]} and {top / folders[1]}; "
                    "move one of them out of the set"
                )
            found.update(folders)
        if found:
            return top / os.path.commonpath(found)
    example = f", such as {names[0]}," if names else ""
    raise UserError(f"{json_file}: its {what}{example} are nowhere in {tops[-1]}{elsewhere}")


def _first_split(folder: str) -> set[str]:
    """The first folder that names a split decides: val/train_station is val."""
    return next(filter(None, map(split_words, folder.split("/"))), set())


class _Tree:
    """The picture files below a folder, by their names."""

    def __init__(self, top: Path, allowed: _Test) -> None:
        self.by_name: dict[str, list[str]] = defaultdict(list)
        self.by_stem: dict[str, list[str]] = defaultdict(list)
        verdicts: dict[str, bool] = {}
        for file in filter(is_picture, files_below(top)):
            folder, _, name = file.rpartition("/")
            if folder not in verdicts:
                verdicts[folder] = bool(allowed(folder.lower()))
            if verdicts[folder]:
                name = normalize_name(name)
                self.by_name[name].append(folder)
                self.by_stem[name.rpartition(".")[0]].append(folder)

    def folders_of(self, name: str, any_suffix: bool) -> list[str]:
        """Return the folders from which the longest end of the path `name` leads to a file."""
        *written, base = normalize_name(name).split("/")
        folders = self.by_name.get(base)
        if any_suffix:
            folders = folders or self.by_stem.get(base) or self.by_stem.get(base.rpartition(".")[0])
        by_shared = defaultdict[int, set[str]](set)
        for folder in folders or ():
            parts, left = folder.split("/"), list(written)
            while parts and left and normalize_name(parts[-1]) == left[-1]:
                del parts[-1], left[-1]
            by_shared[len(left)].add("/".join(parts))
        return sorted(by_shared[min(by_shared)]) if by_shared else []
