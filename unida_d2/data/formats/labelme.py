"""Reads LabelMe: one JSON file of shapes for each picture."""

import base64
import io
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ...structures import Size
from ...utils.errors import ErrorHandler, UserError, as_user_error, handle_errors, raise_error
from ...utils.files import atomic_write, cache_root, digest, stamp
from ...utils.names import normalize_name
from ...utils.sequences import spread
from ..io.decoding import DAMAGE, check_size, picture_size
from ..io.folders import FileIndex, entries, files_below, inside
from ..io.images import is_picture, pictures_below
from ..io.label_files import is_picture_folder, label_folder
from ..io.set_folders import set_folders, sibling_splits
from ..io.splits import split_words
from ..io.text_files import read_lines
from .base import Dataset, Format, Record, register_format
from .cache import Decoded
from .class_file import ClassFile, class_key
from .coco.annotations import fields_of, read_json
from .json_kinds import Kind, json_kind
from .scan import scan
from .tool_dataset import Item, Labels, ToolDataset, drawn, one_per_picture, warn_of

_POLYGONS = ("polygon", "oriented_rectangle", "rotation")  # the last is X-AnyLabeling's
_FEWEST_POINTS = {**dict.fromkeys(_POLYGONS, 3), "rectangle": 2, "circle": 2, "mask": 2}
_WITHOUT_AREA = ("line", "linestrip", "point", "points")
_JSON_FOLDERS = ("json", "jsons", "labelme")
_SAMPLED_FILES = 5
_MAX_COORDINATE = 10**6
PICKED = "picked.yaml"  # in the output of `unida-d2 pick`


@register_format
class LabelMeFormat(Format):
    order = 35
    labels_only = True

    def find(self, path: Path) -> dict[str, Dataset]:
        if _has_label_files(path, [entry.name for entry in entries(path)]):
            return {"": LabelMeSet(path, path)}
        for folder in entries(path):
            name = folder.name.lower()
            usual = label_folder(name) or is_picture_folder(name) or name in _JSON_FOLDERS
            if usual and _has_label_files(folder, files := files_below(folder)):
                tops = {file.partition("/")[0] for file in files if _is_json(file)}
                if all(split_words(top) and (folder / top).is_dir() for top in tops):
                    return {top: LabelMeSet(path, folder / top) for top in sorted(tops)}
                return {"": LabelMeSet(path, folder)}
        return {}


def _is_json(name: str) -> bool:
    return name.lower().endswith(".json")


def _has_label_files(folder: Path, files: list[str]) -> bool:
    """Judge by a few JSON files: those that are named like a picture, or else any."""
    stems = {os.path.splitext(file)[0] for file in files if is_picture(file)}
    every = list(filter(_is_json, files))
    paired = [file for file in every if file[: -len(".json")] in stems]
    # A folder with one or two other JSON files may be a COCO set, which takes long to parse.
    small = (f for f in spread(every, _SAMPLED_FILES) if (folder / f).stat().st_size < 2**23)
    kinds = {json_kind(folder / file) for file in spread(paired, _SAMPLED_FILES) or small}
    return Kind.LABELME in kinds or (bool(paired) and kinds == {Kind.UNREADABLE})


class LabelMeSet(ToolDataset):
    def __init__(self, root: Path, labels: Path) -> None:
        """The JSON files are below `labels`, and the pictures below `root` or beside it."""
        self.root, labels = Path(os.path.abspath(root)), Path(os.path.abspath(labels))
        super().__init__(str(labels), labels)

    def pictures(self) -> list[str]:
        """Return the pictures of the set's JSON files."""
        return sorted(item.picture for item in self._items(self._summaries(self.folder)))

    def labels(self, class_file: ClassFile, report: ErrorHandler) -> Labels:
        export = next(self.folder.glob("annotations/instances_*.json"), None)
        if export and (self.folder / PICKED).exists():
            raise UserError(
                f"{self.folder} has both the model's LabelMe files and {export.name}, and either "
                "could hold your corrections. Unpack CVAT's export in a folder of its own"
            )
        summaries = self._summaries(self.folder, report)
        items = list(one_per_picture(self._items(summaries, report), report))
        if self.root == self.folder or not split_words(self.folder.name):
            every = {str(self.root / name) for name in pictures_below(self.root)}
            unused = every - {item.picture for item in items}
            warn_of(self.root, "pictures have no JSON file and are not used", unused)
        lines = [f"{kind} in {file}" for file, s in summaries.items() for kind in s["skipped"]]
        warn_of(self.folder, "shapes have no area and are left out", lines)

        listed = self._listed_names(class_file)
        for folder in () if listed else sibling_splits(self.folder):  # all get the same classes
            summaries = self._summaries(folder, lambda problem: None) | summaries
        used = sorted({name for summary in summaries.values() for name in summary["names"]})
        if listed:
            known = {"ignore", "background", *map(class_key, listed)}
            unlisted = [name for name in used if class_key(name) not in known]
            warn_of(self.folder, "labels are not in the list of classes and are added", unlisted)
        names = listed + used
        ids = {name: id_ for id_, name in enumerate(dict.fromkeys(names), 1)}
        table = class_file.table({"id": id_, "name": name} for name, id_ in ids.items())
        return Labels("LabelMe", table, items, lambda item: _draw(item, ids), settings=str(ids))

    def _listed_names(self, class_file: ClassFile) -> list[str]:
        lists = [inside(folder, "labels.txt") for folder in set_folders(self.folder)]
        for file in filter(Path.is_file, () if class_file.names else lists):
            return [line for _, line in read_lines(file)]
        return list(class_file.names.values())

    @staticmethod
    def _summaries(folder: Path, report: ErrorHandler = raise_error) -> dict[str, Record]:
        files = [(os.path.join(folder, name),) for name in files_below(folder) if _is_json(name)]
        return {f: s for f, s in scan(_summarise, files, str(folder), report).items() if s}

    def _items(
        self, summaries: dict[str, Record], report: ErrorHandler = raise_error
    ) -> Iterator[Item]:
        pictures = _Pictures(self.root, self.folder)
        for file, summary in summaries.items():
            with handle_errors(report):
                picture = pictures.of(file, summary["picture"]) or _embedded_picture(file)
                yield Item(picture, (file, picture))


class _Pictures:
    """Finds the picture of a JSON file, whose "imagePath" may be out of date."""

    def __init__(self, root: Path, labels: Path) -> None:
        self.root, self.labels = root, labels
        self.indices: dict[Path, FileIndex] = {}

    def of(self, file: str, written: str) -> str | None:
        folder, own = os.path.split(file)
        direct = os.path.abspath(os.path.join(folder, written.replace("\\", "/")))
        if os.path.isfile(direct):
            return direct
        names = [normalize_name(written).rpartition("/")[2], own[: -len(".json")]]
        below = os.path.relpath(folder, self.labels)
        around = [self.root, *(p for p in entries(self.root.parent) if is_picture_folder(p.name))]
        places = [(Path(folder), ""), *((top, p) for top in around for p in (f"{below}/", ""))]
        for top, prefix in places:
            if top not in self.indices:
                splits = split_words(self.labels.name)
                self.indices[top] = FileIndex(top, pictures_below(top), splits)
            for name in filter(None, names):
                self.indices[top].asked_as.clear()  # `one_per_picture` reports a second label
                with as_user_error(file, UserError):
                    found = self.indices[top].find(prefix + name)
                if is_picture(found) and os.path.isfile(found):
                    return os.path.abspath(found)
        return None


def _embedded_picture(file: str) -> str:
    """Copy the picture that a JSON file holds into the cache, and return its path."""
    stem = os.path.splitext(os.path.basename(file))[0]
    path = cache_root() / "embedded" / digest([stamp(file)]) / f"{stem}.png"
    if not path.exists():
        content = read_json(file)
        if not content.get("imageData"):
            raise UserError(f"{file}: its picture {content.get('imagePath')} is missing")
        with fields_of(f"{file}: imageData"), atomic_write(path) as partial:
            partial.write_bytes(base64.b64decode(content["imageData"]))  # readers ignore suffixes
    return str(path)


def _summarise(file: str) -> Record | None:
    """Return a file's picture, its class names and its shapes without area; None if not LabelMe."""
    content = read_json(file)
    if not isinstance(content, dict) or not content.keys() & {"shapes", "imagePath"}:
        return None
    with fields_of(file):
        shapes = content["shapes"] or []
        return {
            "picture": str(content.get("imagePath") or ""),
            "names": sorted({_name(shape) for shape in shapes if _has_area(shape)}),
            "skipped": [f"a {_kind(shape)}" for shape in shapes if not _has_area(shape)],
        }


def _name(shape: Record) -> str:
    if shape["label"] is None or not (name := str(shape["label"]).strip()):
        raise ValueError("a shape has no label")
    return name


def _kind(shape: Record) -> str:
    kind: str = shape.get("shape_type") or "polygon"
    if kind not in _FEWEST_POINTS and kind not in _WITHOUT_AREA:
        raise ValueError(f"the shape_type {kind!r} is unknown")
    return kind


def _has_area(shape: Record) -> bool:
    return len(shape["points"]) >= _FEWEST_POINTS.get(_kind(shape), math.inf)


def _draw(item: Item, ids: dict[str, int]) -> Decoded:
    """Draw with Pillow in the file's order, as LabelMe does."""
    file, size = item.files[0], picture_size(item.picture)
    content = read_json(file)
    with fields_of(file):
        _check_size(content, item.picture, size)
        canvas = Image.new("I", size[::-1])
        pen = ImageDraw.Draw(canvas)
        numbers: dict[tuple[Any, ...], int] = {}
        objects = []
        for position, shape in enumerate(filter(_has_area, content["shapes"] or [])):
            group = shape.get("group_id")
            key = (position,) if group in (None, "") else (class_key(_name(shape)), str(group))
            if key not in numbers:
                objects.append((ids[_name(shape)], True))
                numbers[key] = len(objects)
            _draw_shape(canvas, pen, shape, numbers[key])
    return drawn(np.asarray(canvas), objects)


def _check_size(content: Record, picture: str, size: Size) -> None:
    with suppress(KeyError, TypeError):
        height, width = int(content["imageHeight"]), int(content["imageWidth"])
        if (height, width) != size:
            raise ValueError(f"it is for {width}x{height}, but {picture} is {size[1]}x{size[0]}")


def _draw_shape(canvas: Image.Image, pen: ImageDraw.ImageDraw, shape: Record, id_: int) -> None:
    kind, points = _kind(shape), [(float(x), float(y)) for x, y in shape["points"]]
    xs, ys = zip(*points, strict=True)
    if not all(abs(value) < _MAX_COORDINATE for value in xs + ys):
        raise ValueError(f"a {kind} has a point that is no number, or far outside the picture")
    if kind in _POLYGONS:
        pen.polygon(points, id_)
    elif kind == "rectangle":
        pen.rectangle((min(xs), min(ys), max(xs), max(ys)), id_)
    elif kind == "circle":
        pen.circle(points[0], math.dist(*points[:2]), id_, id_)
    else:
        with as_user_error("a shape's mask", *DAMAGE, Image.DecompressionBombError):
            patch = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
            check_size("a shape's mask", patch.width * patch.height)
            area = Image.fromarray(np.asarray(patch.convert("L")) > 0)
        canvas.paste(id_, (round(min(xs)), round(min(ys))), area)
