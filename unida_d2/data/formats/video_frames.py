"""A video as unlabelled pictures: frames from all through it, saved in the cache once."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from PIL import Image

from ...utils.errors import ErrorHandler, as_user_error, log_once, raise_error
from ...utils.files import cache_root, digest, stamp, write_jpeg, write_text
from ..io.video import Video, is_video
from .base import Dataset, Format, Metadata, Record, register_format

MAX_FRAMES = 300  # of one video
_VERSION = "1"  # change it when other frames are chosen
_CELLS = 32  # frames are compared by the mean colours of this many cells in each direction
_LEAST_CHANGE, _CLEAR_CHANGE = 2, 8  # of a cell, in a very dark frame and in an ordinary one


@dataclass(frozen=True)
class VideoFile(Dataset):
    path: Path
    labelled = False

    def pictures(self) -> list[str]:
        return video_frames(self.path)

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        return self.unlabelled_records(), {}


@register_format
class VideoFormat(Format):
    order = 10

    def find(self, path: Path) -> dict[str, Dataset]:
        return {"": VideoFile(path)} if is_video(path) and path.is_file() else {}


def video_frames(path: Path) -> list[str]:
    """Return the files of up to `MAX_FRAMES` frames, of which no two look the same."""
    folder = cache_root() / "frames" / digest([str(path.resolve())])
    wanted = digest([_VERSION, str(MAX_FRAMES), stamp(str(path.resolve()))])
    advice = f"cannot write to {folder}; set UNIDA_D2_CACHE to another folder"
    with as_user_error(advice, OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):  # other ranks wait here
            frames, marker = folder / "frames", folder / "stamp"
            files = sorted(frames.glob("*.jpg"))
            if not marker.is_file() or marker.read_text() != f"{wanted} {len(files)}":
                marker.unlink(missing_ok=True)
                shutil.rmtree(frames, ignore_errors=True)
                files = _save_frames(path, frames)
                write_text(marker, f"{wanted} {len(files)}")
    log_once(
        f"{path}: {len(files)} frames that differ, from all through the video, are in {frames}"
    )
    return list(map(str, files))


def _save_frames(path: Path, folder: Path) -> list[Path]:
    log_once(f"{path}: choosing frames")
    files = []
    for number, picture in enumerate(_distinct(Video(path).spread_frames(MAX_FRAMES))):
        files.append(folder / f"{number:04d}.jpg")
        write_jpeg(files[-1], Image.fromarray(picture), quality=95)
    return files


def _distinct(pictures: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Drop each picture in which no cell differs clearly from an earlier picture's."""
    kept = np.empty((0, _CELLS, _CELLS, 3), np.int16)
    for picture in pictures:
        cells = cv2.resize(picture, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA).astype(np.int16)
        change = np.clip(cells.std() / 4, _LEAST_CHANGE, _CLEAR_CHANGE)
        if (np.abs(kept - cells).max((1, 2, 3)) > change).all():
            kept = np.concatenate([kept, cells[None]])
            yield picture
