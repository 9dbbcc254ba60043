"""Lists the pictures of one split of a public dataset, and pairs them with label files."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...utils.errors import ErrorHandler, UserError, log_once, raise_error
from ..formats.cache import Frame
from ..io.folders import datasets_root, files_below, inside
from ..io.images import is_picture
from .classes import Coding
from .readers import Reader


@dataclass(frozen=True)
class Download:
    title: str
    folders: tuple[str, ...]  # what it may be called under DETECTRON2_DATASETS
    coding: Coding
    read: Reader
    names: str  # matches a frame's name; its group is the name that the label files share
    sparse: bool = False  # labels come for some of the pictures only
    blank: tuple[str, ...] = ()  # frames that the download has no real picture for
    # Given one label's path, tells this dataset from others that have the same layout.
    recognise: Callable[[str], bool] = bool

    def root(self) -> Path:
        places = [inside(datasets_root(), name) for name in self.folders]
        return next((place for place in places if place.is_dir()), places[0])


@dataclass(frozen=True)
class Split:
    download: Download
    pictures: str  # a folder
    labels: tuple[tuple[str, str], ...] = ()  # per label file: its folder, and its name's ending

    def picture_files(self, root: Path) -> list[str]:
        """Return the paths of the pictures, without listing the labels."""
        folder = inside(root, self.pictures)
        return [os.path.join(folder, file) for _, file, _ in self._pictures(root)]

    def frames(self, root: Path, report: ErrorHandler = raise_error) -> list[Frame]:
        pictures = self._pictures(root)
        sets = [self._labels(root, *kind) for kind in self.labels]
        for found, (folder, ending) in zip(sets, self.labels, strict=True):
            if not found:
                raise UserError(f"{root / folder}: no *{ending} labels; see datasets/README.md")
        frames = []
        for name, file, key in pictures:
            labels = tuple([found[key] for found in sets if key in found])
            if len(labels) == len(sets):
                frames.append(Frame(name, file, labels))
            elif labels or not self.download.sparse:
                folder, ending = self.labels[[key in found for found in sets].index(False)]
                report(UserError(f"{root / folder / key}{ending}: missing, but {file} needs it"))
        if self.download.sparse and len(frames) < len(pictures):
            log_once(f"{root / self.pictures}: {len(frames)} of {len(pictures)} have labels")
        if unpaired := sets[0].keys() - {key for *_, key in pictures} - set(self.download.blank):
            log_once(
                f"{len(unpaired)} labels have no picture, such as {sets[0][min(unpaired)]}",
                logging.WARNING,
            )
        return frames

    def is_in(self, root: Path) -> bool:
        return any(self._matches(files_below(inside(root, self.pictures))))

    def has_labels_in(self, root: Path) -> bool:
        if not self.labels or not self.is_in(root):
            return False
        found = self._labels(root, *self.labels[0])
        return bool(found) and self.download.recognise(min(found.values()))

    def _matches(self, files: list[str]) -> Iterator[tuple[str, str, str]]:
        pattern = re.compile(self.download.names, re.IGNORECASE)
        for file in files:
            match = pattern.fullmatch(file.rpartition(".")[0])
            if match and is_picture(file):
                yield match[0], file, match[1]

    def _pictures(self, root: Path) -> list[tuple[str, str, str]]:
        """Return each frame's name, file and label name. A PNG is preferred to a JPEG."""
        folder, download = inside(root, self.pictures), self.download
        files = files_below(folder)
        found = {row[0]: row for row in self._matches(files)}
        if not found:
            raise UserError(
                f"{folder}: no pictures of {download.title}; unpack it there, or set "
                "DETECTRON2_DATASETS (see datasets/README.md)"
            )
        if blank := [name for name in download.blank if found.pop(name, None)]:
            log_once(f"{folder}: left out, being blank in the download: {', '.join(blank)}")
        said = f"{folder}: {len(found)} pictures of {download.title}"
        if others := len(files) - len(found):
            said += f"; {others} other files, such as "
            said += min(set(files) - {file for _, file, _ in found.values()})
        log_once(said)
        return list(found.values())

    def _labels(self, root: Path, folder: str, ending: str) -> dict[str, str]:
        place, ending = inside(root, folder), ending.lower()
        prefix = os.path.join(place, "")
        files = (file for file in files_below(place) if file.lower().endswith(ending))
        return {file[: -len(ending)]: prefix + file for file in files}
