"""Locates the JSON file, the pictures and the id maps of a COCO panoptic set."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ...io.folders import FileIndex, entries, inside
from ...io.splits import split_words

_FORMAT_WORD = re.compile(r"^(panoptic|instances|image_info)_")


@dataclass(frozen=True)
class Layout:
    json_file: Path
    images: Path
    labels: Path

    @classmethod
    def in_folder(cls, folder: Path) -> Layout:
        """Return panoptic.json, images/ and panoptic/ in `folder`, whether or not they exist."""
        return cls(*(inside(folder, name) for name in ("panoptic.json", "images", "panoptic")))

    def to_metadata(self) -> dict[str, str]:
        return {
            "panoptic_json": str(self.json_file),
            "panoptic_root": str(self.labels),
            "image_root": str(self.images),
        }


def usual_folders(json_file: Path) -> tuple[Path | None, Path | None]:
    """Return the pictures' and the id maps' folder, as in `in_folder` or as in COCO, or None."""
    here, above = json_file.parent, json_file.absolute().parent.parent
    split = split_name(json_file)
    labels = _first([(here, json_file.stem), (here, "panoptic")])
    places = [(here, f"images/{split}"), (here, "images"), (here, split)]
    places += [(above, split), (above, f"images/{split}"), (above, "images")]
    return _first([p for p in places if inside(*p) not in (labels, here.absolute())]), labels


def file_index(json_file: Path, folder: Path, files: list[str]) -> FileIndex:
    """Return an index of `files` that does not guess a name into another split's folder."""
    siblings = [p for p in entries(json_file.parent) if _is_split_json(p)]
    others = {split_name(p) for p in siblings} - {split_name(json_file)}
    return FileIndex(
        folder, files, json_splits(json_file), others if _is_split_json(json_file) else ()
    )


def split_name(json_file: Path) -> str:
    return _FORMAT_WORD.sub("", json_file.stem.lower())


def json_splits(json_file: Path) -> set[str]:
    """Return the `split_words` of a JSON file's name, or else of its folder's."""
    return split_words(json_file.stem) or split_words(json_file.absolute().parent.name)


def _is_split_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and bool(_FORMAT_WORD.match(path.name.lower()))


def picture_folder(folder: Path) -> Path:
    """Return the images/ of a labelled set, so as to leave out its id maps; otherwise `folder`."""
    layout = Layout.in_folder(folder)
    labelled = layout.labels.is_dir() or layout.json_file.is_file()
    return layout.images if labelled and layout.images.is_dir() else folder


def _first(places: list[tuple[Path, str]]) -> Path | None:
    return next(filter(Path.is_dir, (inside(*place) for place in places)), None)


def json_files(folder: Path) -> list[Path]:
    """Return the panoptic JSON files of `folder`: those with a folder of id maps beside them."""
    usual = Layout.in_folder(folder)
    if usual.json_file.is_file():
        return [usual.json_file]
    found = [
        path
        for parent in (folder, inside(folder, "annotations"))
        for path in entries(parent)
        if path.suffix.lower() == ".json"
    ]
    named = [p for p in found if "panoptic" in p.stem.lower() and inside(p.parent, p.stem).is_dir()]
    return named or [p for p in found if p.parent == folder and usual.labels.is_dir()]
