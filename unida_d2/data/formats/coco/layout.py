"""Where the parts of a COCO panoptic set lie."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ....utils.errors import UserError
from ...io.folders import entries, inside


@dataclass(frozen=True)
class Layout:
    json_file: Path
    images: Path
    labels: Path

    @classmethod
    def in_folder(cls, folder: Path) -> Layout:
        """Our own names, whether or not they exist."""
        return cls(*(inside(folder, name) for name in ("panoptic.json", "images", "panoptic")))

    @classmethod
    def beside(cls, json_file: Path) -> Layout:
        """Our own folders, or COCO's: annotations/panoptic_val.json has its images in val/."""
        here, above = json_file.parent, json_file.absolute().parent.parent
        split = json_file.stem.lower().removeprefix("panoptic_")
        labels = _first(json_file, "labels", [(here, json_file.stem), (here, "panoptic")])
        places = [(here, f"images/{split}"), (here, "images"), (here, split)]
        places += [(above, split), (above, f"images/{split}"), (above, "images")]
        images = _first(json_file, "images", [p for p in places if inside(*p) != labels])
        return cls(json_file, images, labels)


def _first(json_file: Path, what: str, places: list[tuple[Path, str]]) -> Path:
    folders = [inside(*place) for place in places]
    for folder in folders:
        if folder.is_dir():
            return folder
    raise UserError(f"{json_file}: its {what} are in none of {', '.join(map(str, folders))}")


def json_files(folder: Path) -> list[Path]:
    """The JSON files of the labelled sets that `folder` is: those with id maps beside them."""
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
