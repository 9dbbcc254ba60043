"""What to predict on, and what each result is called."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os.path import abspath, commonpath
from pathlib import Path

import numpy as np

from ..data.formats.coco.annotations import fields_of, read_json
from ..data.formats.coco.layout import Layout
from ..data.io.folders import FileIndex
from ..data.io.images import list_pictures, read_picture
from ..data.io.video import Video, is_video
from ..data.locate import picture_folder
from ..utils.errors import ErrorHandler, UserError, handle_errors


@dataclass(frozen=True, slots=True)
class Input:
    path: Path
    relative: str  # below the folder that all inputs share
    name: str  # of its output files
    id: str | int


@dataclass(frozen=True)
class Item:
    """A picture, or one frame of a video."""

    source: Input
    picture: np.ndarray = field(repr=False)
    frame: int | None = None
    rate: float = 0  # items a second

    @property
    def name(self) -> str:
        name = self.source.name
        return name if self.frame is None else f"{name}/{self.frame:06d}"

    @property
    def id(self) -> str | int:
        return self.source.id if self.frame is None else self.name


def find_inputs(given: Sequence[Path], ids_from: Path | None = None) -> list[Input]:
    """A name is the relative path without its suffix; with it, for a video or to tell two apart."""
    files: list[Path] = []
    folders: list[Path] = []
    for path in (Path(abspath(each)) for each in given):
        if not path.exists():
            raise UserError(f"{path}: no such file or folder")
        folders.append(picture_folder(path) if path.is_dir() else path.parent)
        files += list_pictures(folders[-1]) if path.is_dir() else [path]
    root = Path(commonpath(folders))
    relative = {file: file.relative_to(root) for file in files}
    stems = Counter(path.with_suffix("").as_posix().casefold() for path in relative.values())
    ids = _dataset_ids(root, [path.as_posix() for path in relative.values()], ids_from)
    inputs, taken = [], set()
    for file, path in relative.items():
        name = path.with_suffix("").as_posix()
        if stems[name.casefold()] > 1 or is_video(file):
            name = path.as_posix()
        while name.casefold() in taken:  # the output folder may not tell letter case apart
            name += "_"
        taken.add(name.casefold())
        inputs.append(Input(file, path.as_posix(), name, ids.get(str(file), name)))
    return inputs


def _dataset_ids(root: Path, files: list[str], json_file: Path | None) -> dict[str, str | int]:
    """Scorers join on image ids, so a labelled set's pictures keep theirs."""
    if json_file:
        ids = _read_ids(root, files, json_file)
        if unlisted := [file for file in files if str(root / file) not in ids]:
            raise UserError(f"{json_file}: it does not list {unlisted[0]}")
        return ids
    own = Layout.in_folder(root.parent)
    with suppress(UserError):  # labels that were not asked for need not be readable
        if own.images == root and len(ids := _read_ids(root, files, own.json_file)) == len(files):
            return ids
    return {}


def _read_ids(root: Path, files: list[str], json_file: Path) -> dict[str, str | int]:
    index, wanted = FileIndex(root, files), {str(root / file) for file in files}
    with fields_of(json_file):
        pairs = ((index.find(i["file_name"]), i["id"]) for i in read_json(json_file)["images"])
        return {file: id_ for file, id_ in pairs if file in wanted}


def read_items(inputs: Sequence[Input], every: int, report: ErrorHandler) -> Iterator[Item]:
    for source in inputs:
        with handle_errors(report):
            if is_video(source.path):
                video = Video(source.path)
                for number, picture in video.frames(every):
                    yield Item(source, picture, number, video.rate / every)
            else:
                yield Item(source, read_picture(source.path))
