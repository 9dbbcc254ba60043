"""Reads YOLO segmentation: one text file of polygons for each picture."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from ....structures.classes import whole_number
from ....utils.errors import ErrorHandler, UserError, as_user_error
from ....utils.names import normalize_name
from ...io.decoding import picture_size
from ...io.folders import entries, inside
from ...io.set_folders import set_folders
from ...io.splits import split_words
from ...io.text_files import read_lines, read_yaml, text_table
from ..base import Dataset, Format, register_format
from ..cache import Decoded
from ..class_file import ClassFile
from ..tool_dataset import Item, Labels, ToolDataset, drawn, warn_of
from . import layout

MAX_CLASSES = 10_000
_MARGIN = 0.5  # how far outside the picture a point may be, as a share of its size
_ROUNDING = 0.01  # pixels; shares have six decimals, so the corner 5 may come back as 4.9999


@register_format
class YoloFormat(Format):
    order = 10  # before the formats that take any file
    labels_only = True

    def find(self, path: Path) -> dict[str, Dataset]:
        return self._listed(Path(os.path.abspath(path))) if layout.is_yaml(path) else {}

    @staticmethod
    def _listed(file: Path) -> dict[str, Dataset]:
        """Return the splits of a YAML file. One that was not copied with the others is left out."""
        written = layout.split_places(file)
        if not written:
            raise UserError(f"{file}: it has none of the keys train, val and test")
        found: dict[str, Dataset] = {}
        for split, names in written.items():
            places = [layout.resolve(file, name) for name in names]
            if any(places) and None in places:
                raise UserError(f"{file}: {split}: {names[places.index(None)]} does not exist")
            if any(places):
                found[split] = YoloSet(list(filter(None, places)), file)
        if not found:
            names = next(iter(written.values()))
            raise UserError(f"{file}: no split exists, such as {names[0]} in {file.parent}")
        return found


@register_format
class YoloFolderFormat(YoloFormat):
    order = 45

    def find(self, path: Path) -> dict[str, Dataset]:
        path = Path(os.path.abspath(path))
        own = layout.yaml_files(path)
        if len(own) > 1:
            raise UserError(f"{path} holds several datasets; name {own[0]} or {own[1]}")
        pictures = inside(path, "images") if inside(path, "images").is_dir() else path
        near = "images" in (pictures.name.lower(), pictures.parent.name.lower())
        by_folders = near and layout.has_label_files(pictures)
        if own and layout.split_places(own[0]):
            try:
                return self._listed(own[0])
            except UserError:
                if not by_folders:
                    raise
        if not by_folders:
            return {}
        file = next((f for top in set_folders(pictures) for f in layout.yaml_files(top)), None)
        if (inner := entries(pictures)) and all(split_words(p.name) and p.is_dir() for p in inner):
            return {folder.name: YoloSet([folder], file) for folder in inner}
        return {"": YoloSet([pictures], file)}


class YoloSet(ToolDataset):
    def __init__(self, places: list[Path], yaml_file: Path | None) -> None:
        """`places` are folders of pictures, or text files that list pictures."""
        self.places, self.yaml_file = places, yaml_file
        super().__init__(", ".join(map(str, places)), yaml_file.parent if yaml_file else places[0])

    def pictures(self) -> list[str]:
        files = {file for place in self.places for file in layout.pictures_at(place, self.folder)}
        if not files:
            raise UserError(f"{self.title}: no pictures")
        return sorted(files)

    def labels(self, class_file: ClassFile, report: ErrorHandler) -> Labels:
        items, unlabelled, label_files = [], 0, cache(_label_files)
        pictures = self.pictures()
        for picture in pictures:
            folder, name = os.path.split(picture)
            file = label_files(folder).get(normalize_name(os.path.splitext(name)[0]))
            unlabelled += file is None
            items.append(Item(picture, (file, picture) if file else (picture,)))
        folders = {os.path.dirname(picture) for picture in pictures}
        if unlabelled == len(items):
            raise UserError(
                f"{self.title}: no picture has a label file; the labels of images/x.jpg belong in "
                "labels/x.txt"
            )
        if all(map(Path.is_dir, self.places)):
            unused = {file for folder in folders for file in label_files(folder).values()}
            unused -= {item.files[0] for item in items}
            unused = {file for file in unused if not file.endswith("classes.txt")}
            warn_of(self.title, "label files have no picture", unused)
        names, assumptions = self._names(class_file)
        if unlabelled:
            assumptions.append(f"{unlabelled} pictures without a label file hold no object")
        table = class_file.table({"id": id_, "name": name} for id_, name in names.items())
        decode = partial(_draw, names.__contains__)
        return Labels("YOLO", table, items, decode, assumptions, str(list(names)))

    def _names(self, class_file: ClassFile) -> tuple[dict[int, str], list[str]]:
        content = read_yaml(self.yaml_file) if self.yaml_file else {}
        tops = [layout.labels_folder(self.places[0]), *set_folders(self.folder)]
        lists = [file for top in tops if (file := inside(top, "classes.txt")).is_file()]
        with as_user_error(class_file.path if class_file.names else self.yaml_file, ValueError):
            if "kpt_shape" in content:
                raise ValueError("this set has keypoints, not polygons")
            if names := class_file.names or text_table(content.get("names", []), "names"):
                if not class_file.names and content.get("nc", str(len(names))) != str(len(names)):
                    raise ValueError(f"nc is {content['nc']}, but it has {len(names)} names")
                return {whole_number(id_): name for id_, name in names.items()}, []
            if lists:
                return dict(enumerate(line for _, line in read_lines(lists[0]))), []
            if "nc" not in content:
                raise UserError(
                    f"{self.title}: no data.yaml or classes.txt names the classes; list them "
                    f"under `names:` in {class_file.path}"
                )
            if not 0 < (count := whole_number(str(content["nc"]))) <= MAX_CLASSES:
                raise ValueError(f"nc must be from 1 to {MAX_CLASSES}")
        said = (
            f"the classes are called by their numbers. Names go under `names:` in {self.yaml_file}"
        )
        return {id_: f"class_{id_}" for id_ in range(count)}, [said]


def _label_files(pictures: str) -> dict[str, str]:
    """Return the label files for a folder of pictures, by their stems."""
    files = entries(layout.labels_folder(Path(pictures)))
    return {normalize_name(f.stem): str(f) for f in files if f.suffix.lower() == ".txt"}


def _read_polygons(file: str, is_class: Callable[[int], bool]) -> list[tuple[int, np.ndarray]]:
    """Return the class and the (N, 2) shares of width and height of each distinct row."""
    rows = {}
    for number, line in read_lines(file):
        with as_user_error(f"{file}: line {number}", ValueError):
            first, *rest = line.split()
            id_, shares = whole_number(first), np.array(rest, np.float64)
            if len(shares) == 4:
                raise ValueError("it is a box, not a polygon; export segmentation labels")
            if len(shares) < 6 or len(shares) % 2:
                raise ValueError("expected a class and then x and y of three points or more")
            if not np.abs(shares - 0.5).max() <= 0.5 + _MARGIN:
                raise ValueError("x and y must be shares of the width and height, from 0 to 1")
            if not is_class(id_):
                raise ValueError(f"class {id_} is not among the set's names")
            rows[id_, shares.tobytes()] = id_, shares.reshape(-1, 2)
    return list(rows.values())


def _draw(is_class: Callable[[int], bool], item: Item) -> Decoded:
    """Draw as Ultralytics does: with OpenCV, corners rounded down, and smaller polygons on top."""
    size = picture_size(item.picture)
    rows = _read_polygons(item.files[0], is_class) if item.files[0] != item.picture else []
    polygons = [(id_, (shares * size[::-1] + _ROUNDING).astype(np.int32)) for id_, shares in rows]
    # By Pick's theorem, this is about the number of pixels that are filled.
    polygons.sort(key=lambda row: -cv2.contourArea(row[1]) - cv2.arcLength(row[1], True) / 2)
    ids = np.zeros(size, np.uint8 if len(polygons) < 256 else np.int32)
    for number, (_, points) in enumerate(polygons, 1):
        cv2.fillPoly(ids, [points], number)
    return drawn(ids, ((id_, True) for id_, _ in polygons))
