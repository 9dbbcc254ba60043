"""Locates the JSON file, the pictures and the id maps of a COCO panoptic set."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ....utils.errors import UserError
from ...io.folders import FileIndex, entries, inside
from ...io.splits import split_words


@dataclass(frozen=True)
class Layout:
    json_file: Path
    images: Path
    labels: Path

    @classmethod
    def in_folder(cls, folder: Path) -> Layout:
        """Return panoptic.json, images/ and panoptic/ in `folder`, whether or not they exist."""
        return cls(*(inside(folder, name) for name in ("panoptic.json", "images", "panoptic")))

    @classmethod
    def beside(cls, json_file: Path) -> Layout:
        """Find a JSON file's folders: as in `in_folder`, or as in COCO, with pictures in val/."""
        here, above = json_file.parent, json_file.absolute().parent.parent
        split = _split_name(json_file)
        labels = _first(json_file, "labels", [(here, json_file.stem), (here, "panoptic")])
        places = [(here, f"images/{split}"), (here, "images"), (here, split)]
        places += [(above, split), (above, f"images/{split}"), (above, "images")]
        images = _first(json_file, "images", [p for p in places if inside(*p) != labels])
        return cls(json_file, images, labels)

    def to_metadata(self) -> dict[str, str]:
        return {
            "panoptic_json": str(self.json_file),
            "panoptic_root": str(self.labels),
            "image_root": str(self.images),
        }

    def file_index(self, folder: Path, files: list[str]) -> FileIndex:
        """Return an index of `files` that does not guess a name into another split's folder."""
        own = _split_name(self.json_file)
        splits = split_words(own) or split_words(self.json_file.absolute().parent.name)
        siblings = [p for p in entries(self.json_file.parent) if _is_split_json(p)]
        others = {_split_name(p) for p in siblings} - {own}
        return FileIndex(folder, files, splits, others if _is_split_json(self.json_file) else ())


def _split_name(json_file: Path) -> str:
    return json_file.stem.lower().removeprefix("panoptic_")


def _is_split_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.name.lower().startswith("panoptic_")


def picture_folder(folder: Path) -> Path:
    """Return the images/ of a labelled set, so as to leave out its id maps; otherwise `folder`."""
    layout = Layout.in_folder(folder)
    labelled = layout.labels.is_dir() or layout.json_file.is_file()
    return layout.images if labelled and layout.images.is_dir() else folder


def _first(json_file: Path, what: str, places: list[tuple[Path, str]]) -> Path:
    folders = [inside(*place) for place in places]
    for folder in folders:
        if folder.is_dir():
            return folder
    raise UserError(f"{json_file}: its {what} are in none of {', '.join(map(str, folders))}")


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
