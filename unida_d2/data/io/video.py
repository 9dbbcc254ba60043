"""Reads and writes video, through OpenCV."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from ...utils.errors import UserError
from .images import MAX_PIXELS

SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
_COMPLETE = 0.9  # of the frames that a header promises, since many only estimate them


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


class Video:
    def __init__(self, path: Path) -> None:
        self.path = path
        capture = self._open()
        self.rate, self.length = (
            capture.get(cv2.CAP_PROP_FPS),
            capture.get(cv2.CAP_PROP_FRAME_COUNT),
        )
        pixels = capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        capture.release()
        if pixels > MAX_PIXELS:
            raise UserError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels")

    def _open(self) -> cv2.VideoCapture:
        capture = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)
        if not capture.isOpened():
            raise UserError(f"{self.path}: not a video, or a damaged one")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        return capture

    def frames(self, every: int = 1) -> Iterator[tuple[int, np.ndarray]]:
        """Numbers from 0, and (H, W, 3) RGB pictures."""
        capture, number = self._open(), 0
        try:
            while capture.grab():
                if number % every == 0 and (frame := capture.retrieve()[1]) is not None:
                    yield number, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
                number += 1
        finally:
            capture.release()
        if number < max(1, _COMPLETE * self.length - 1):
            raise UserError(f"{self.path}: damaged or cut short after {number} frames")


class VideoWriter:
    """MPEG-4, which every build of OpenCV can write."""

    def __init__(self, path: Path, rate: float, like: np.ndarray) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, size = path, (like.shape[1], like.shape[0])
        rate = round(rate, 2) if 0.01 <= rate <= 600 else 25
        self.writer = cv2.VideoWriter(
            str(path.absolute()), cv2.VideoWriter.fourcc(*"mp4v"), rate, size
        )
        if not self.writer.isOpened():
            raise UserError(f"cannot write {path}")

    def add(self, picture: np.ndarray) -> None:
        self.writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self.writer.release()
