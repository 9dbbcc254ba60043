"""Recognises the pictures that this package's commands wrote, so that none becomes an input."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...utils.errors import UserError
from .decoding import DAMAGE, open_picture

_PREDICTION = re.compile(r"(?:^|(?<=/))(panoptic|overlays|semantic)/")
_DATASETS = ("coco", "yolo", "labelme", "label-images")  # the folders of `predict --format`
_EXAMPLE = re.compile(r"(?P<run>(.*/)?)(?P<target>examples/\d{3,}/)\d+-[^/]+\.jpg")
_SHEET = re.compile(r"((.*/)?\w*)-[0-9a-f]{6}\.jpg")
_SHEET_WIDTH, _SHEET_CELL, _SHEET_CAPTION = 1536, (512, 288), 16
_MAX_SHEETS_OPENED = 200


def find_outputs(folder: Path, pictures: list[str], others: list[str]) -> list[str]:
    """The `pictures` that `predict`, `train`, `demo` or `check` wrote.

    `others` are the folder's remaining files. All paths are relative to `folder`.
    """
    files = set(others)
    found = _predictions(pictures, files) + _sheets(folder, pictures)
    for name in pictures:
        if match := _EXAMPLE.fullmatch(name):
            run = match["run"]
            if {f"{run}config.yaml", f"{run}{match['target']}index.json"} & files:
                found.append(name)
        elif name.endswith("before_after.png"):
            found += [name] * (f"{name.removesuffix('before_after.png')}run/config.yaml" in files)
    return found


def is_predicted_video(folder: Path, name: str) -> bool:
    """Whether the video `name`, which is relative to `folder`, is an overlay from `predict`."""
    roots = [name[: match.start()] for match in _PREDICTION.finditer(name)]
    return any((folder / root / "panoptic").is_dir() for root in roots)


def _predictions(pictures: list[str], files: set[str]) -> list[str]:
    """Output folders of `predict`, also those that a killed process left without panoptic.json."""
    forms: dict[str, dict[str, list[str]]] = {}
    for name in pictures:
        for match in _PREDICTION.finditer(name):
            forms.setdefault(name[: match.start()], {}).setdefault(match[1], []).append(name)
    found = []
    for root, names in forms.items():
        id_maps, overlays = names.get("panoptic", []), names.get("overlays", [])
        labelled = f"{root}panoptic.json" in files
        if id_maps and all(name.endswith(".png") for name in id_maps):
            # A labelled set has a panoptic.json too. `find_labels` reports its id maps.
            if overlays or (labelled and "semantic" in names):
                found += [name for group in names.values() for name in group]
            if overlays or labelled:
                datasets = tuple(f"{root}{name}/" for name in _DATASETS)
                found += [name for name in pictures if name.startswith(datasets)]
        elif labelled:
            found += overlays + names.get("semantic", [])
    return found


def _sheets(folder: Path, pictures: list[str]) -> list[str]:
    """Contact sheets of `check`. Frames such as cam-000001.jpg have names of the same form."""
    stems = {name: match[1] for name in pictures if (match := _SHEET.fullmatch(name))}
    counts = Counter(stems.values())
    likely = sorted(stems, key=lambda name: counts[stems[name]])[:_MAX_SHEETS_OPENED]
    return [name for name in likely if _is_sheet(folder / name)]


def _is_sheet(path: Path) -> bool:
    """Whether the picture starts with a caption, and a white gap follows its first cell."""
    with suppress(UserError, *DAMAGE), open_picture(path) as picture:
        if picture.width == _SHEET_WIDTH and picture.height % _SHEET_CAPTION == 0:
            width, height = _SHEET_CELL
            grey = np.asarray(picture.convert("L").crop((0, 0, width, height + _SHEET_CAPTION)))
            caption, gap = grey[:_SHEET_CAPTION], grey[_SHEET_CAPTION:, -2:]
            return bool(min(caption[0].mean(), gap.mean()) > 235 and caption.min() < 128)
    return False
