"""Finds and reads the pictures and videos to predict on, and names their outputs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os.path import abspath, commonpath
from pathlib import Path

import numpy as np

from ..data.catalog import dataset_path, picture_files
from ..data.formats.video_frames import video_frames
from ..data.io.decoding import open_pages
from ..data.io.folders import files_below
from ..data.io.images import list_pictures
from ..data.io.output_files import is_predicted_video
from ..data.io.video import Video, is_video
from ..data.locate import picture_folder
from ..utils.errors import ErrorHandler, UserError, handle_errors
from .image_ids import ImageIds, ids_from_file, ids_from_own_sets


@dataclass(frozen=True, slots=True)
class Input:
    """One file to predict on."""

    path: Path
    relative: str  # its path below the folder that all inputs share
    name: str  # the path of its output files, without their suffix
    frames_folder: str  # the folder for the outputs of its frames or pages, if it has several
    id: str | int
    listed: bool  # whether `id` comes from a COCO file


@dataclass(frozen=True)
class Item:
    """A picture, one page of a file, or one frame of a video."""

    source: Input
    picture: np.ndarray = field(repr=False)
    frame: int | None = None  # the number of the frame or page, from 0
    rate: float | None = None  # items per second, for a video

    @property
    def name(self) -> str:
        if self.frame is None:
            return self.source.name
        return f"{self.source.frames_folder}/{self.frame:06d}"

    @property
    def id(self) -> str | int:
        """A labelled set's id belongs to the first page, which training and scoring read."""
        if self.frame is None or (self.frame == 0 and self.source.listed):
            return self.source.id
        return self.name


def find_inputs(given: Sequence[Path], ids_from: Path | None = None) -> list[Input]:
    """List the files that `given` names, or that are in the folders that it names.

    An input's name is its relative path without the suffix. Files that differ only in their suffix
    keep it. Its id is the one in `ids_from` or in its labelled set, and otherwise its name.
    """
    files: list[Path] = []
    folders: list[Path] = []
    for path in (Path(abspath(each)) for each in given):
        if not path.exists():
            raise UserError(f"{path}: no such file or folder")
        folders.append(picture_folder(path) if path.is_dir() else path.parent)
        files += list_pictures(folders[-1]) if path.is_dir() else [path]
    root = Path(commonpath(folders))
    relative = {file: file.relative_to(root) for file in files}
    files = list(relative)
    ids = ids_from_file(ids_from, root, files) if ids_from else ids_from_own_sets(files)
    return _named(relative, ids)


def dataset_inputs(name: str) -> list[Input]:
    """List the picture files that training reads of a target: a folder, a video or a dataset.

    A video's frames are files in the cache. They are named after it, as in drive.mp4_0007.jpg.
    """
    shown = {file: file for file in (Path(abspath(each)) for each in picture_files(name))}
    if not shown:
        raise UserError(f"{name}: this dataset is empty")
    for video in _videos_at(Path(abspath(dataset_path(name)))):
        with suppress(UserError):  # `picture_files` has reported it
            frames = [file for file in map(Path, video_frames(video)) if file in shown]
            shown |= {file: video.with_name(f"{video.name}_{file.name}") for file in frames}
    root = commonpath({path.parent for path in shown.values()})
    return _named({file: path.relative_to(root) for file, path in shown.items()}, {})


def _videos_at(path: Path) -> list[Path]:
    names = (name for name in files_below(path) if is_video(Path(name)))
    below = [path / name for name in names if not is_predicted_video(path, name)]
    return [path] if path.is_file() and is_video(path) else below


def _named(relative: dict[Path, Path], ids: ImageIds) -> list[Input]:
    """Make an input of each file, with a name and an id that no other one has."""

    # A video's outputs cannot clash with a picture's, so each kind has its own names.
    def kind_and_stem(path: Path) -> tuple[bool, str]:
        return is_video(path), path.with_suffix("").as_posix().casefold()

    stems = Counter(map(kind_and_stem, relative.values()))
    names: dict[bool, set[str]] = {False: set(), True: set()}
    frame_folders: set[str] = set()
    listed_ids, inputs = set(map(str, ids.values())), []
    used_ids = set(listed_ids)
    for file, path in relative.items():
        short = stems[kind_and_stem(path)] == 1
        name = unique_name(
            (path.with_suffix("") if short else path).as_posix(), names[is_video(path)]
        )
        id_ = ids.get(file, path.as_posix() if name in listed_ids else name)
        while file not in ids and id_ in used_ids:
            id_ = f"{id_}_"
        used_ids.add(str(id_))
        frames_folder = unique_name(path.as_posix(), frame_folders)
        inputs.append(Input(file, path.as_posix(), name, frames_folder, id_, file in ids))
    return inputs


def unique_name(name: str, taken: set[str]) -> str:
    """Append "_" until the name is new, ignoring case as some file systems do, and record it."""
    while name.casefold() in taken:
        name += "_"
    taken.add(name.casefold())
    return name


def read_items(inputs: Sequence[Input], every: int, report: ErrorHandler) -> Iterator[Item]:
    """Yield each picture and page, and every `every`th frame of each video."""
    for source in inputs:
        with handle_errors(report):
            if is_video(source.path):
                video = Video(source.path)
                for number, picture in video.frames(every):
                    yield Item(source, picture, number, video.rate / every)
            else:
                with open_pages(source.path) as pages:
                    for number in range(pages.count):
                        yield Item(source, pages.read(number), number if pages.count > 1 else None)
