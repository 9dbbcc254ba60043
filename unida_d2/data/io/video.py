"""Reads and writes video with PyAV, which is imported only when a video is opened."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...utils.errors import UserError, as_user_error
from ...utils.sequences import spread
from .decoding import check_size
from .value_range import to_8_bits

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
}
_DEFAULT_RATE = 25
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


class Video:
    """A video file. `rate` is its average number of frames per second, or 0 if unknown."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as (_, stream):
            self.rate = float(stream.average_rate or stream.guessed_rate or 0)
            check_size(path, stream.width * stream.height)

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        import av

        try:
            # A playlist with a video's suffix must not make FFmpeg open network addresses.
            container = av.open(str(self.path.absolute()), options={"protocol_whitelist": "file"})
        except (FileNotFoundError, PermissionError) as error:
            raise UserError(f"{self.path}: {error.strerror}") from error
        except av.FFmpegError as error:
            raise UserError(f"{self.path}: not a video, or a damaged one") from error
        with container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise UserError(f"{self.path}: it has no video track that can be decoded")
            yield container, stream

    def frames(self, every: int = 1) -> Iterator[tuple[int, np.ndarray]]:
        """Yield every `every`th frame's number, from 0, and its (H, W, 3) RGB picture.

        A damaged file gives its readable frames and then raises an error. Damage is judged by
        decoding errors and missing bytes. The header's frame count is not used, since it is wrong
        for trimmed files and variable frame rates.
        """
        return self._frames(lambda number: number % every == 0)

    def spread_frames(self, count: int) -> Iterator[np.ndarray]:
        """Yield up to `count` pictures from all through the video.

        If it has at least half as many key frames, only those are decoded, which is far faster.
        """
        import av

        keys = []
        with self._open() as (container, stream), suppress(av.FFmpegError):  # `_frames` reports it
            for packet in container.demux(stream):
                keys += [packet.is_keyframe] * bool(packet.size)
        keys_only = 2 * sum(keys) >= count
        wanted = set(spread(range(sum(keys) if keys_only else len(keys)), count))
        return (picture for _, picture in self._frames(wanted.__contains__, keys_only))

    def _frames(
        self, wanted: Callable[[int], bool], keys_only: bool = False
    ) -> Iterator[tuple[int, np.ndarray]]:
        number = damaged = 0
        with self._open() as (container, stream):
            cut_short = _is_cut_short(self.path, container, stream)
            if keys_only:
                stream.codec_context.skip_frame = "NONKEY"
            for frame in _decode(container, stream):
                if frame is None:
                    damaged += 1
                elif keys_only and not frame.key_frame:  # a decoder may ignore `skip_frame`
                    continue
                elif wanted(number):
                    yield number, _to_picture(frame)
                number += 1
        if damaged or cut_short or not number:
            raise UserError(
                f"{self.path}: damaged or cut short; {number - damaged} frames could be read"
            )


def _decode(container: InputContainer, stream: VideoStream) -> Iterator[VideoFrame | None]:
    """Yield the frames in display order, with None for each damaged one."""
    import av

    try:
        for packet in container.demux(stream):
            try:
                frames = None if packet.is_corrupt else stream.decode(packet)
            except av.FFmpegError:
                frames = None
            if frames is None:
                yield None
            else:
                yield from (None if frame.is_corrupt else frame for frame in frames)
    except av.FFmpegError:
        yield None


def _is_cut_short(path: Path, container: InputContainer, stream: VideoStream) -> bool:
    """Whether the file ends before its data does. FFmpeg takes that for an ordinary end."""
    with as_user_error(path, OSError):
        file_size = path.stat().st_size
    if "matroska" in container.format.name:
        with as_user_error(path, OSError), path.open("rb") as file:
            before, marker, after = file.read(256).partition(_MATROSKA_SEGMENT)
        if not after or not after[0]:
            return False
        # The segment's size is an integer whose first set bit gives its length in bytes.
        length = 9 - after[0].bit_length()
        unknown = (1 << 7 * length) - 1  # as live recordings have it
        size = int.from_bytes(after[:length]) & unknown
        return size != unknown and len(before + marker) + length + size > file_size
    entries = stream.index_entries
    return len(entries) > 0 and entries[-1].pos + entries[-1].size > file_size


def _to_picture(frame: VideoFrame) -> np.ndarray:
    """8-bit RGB, turned as the video's rotation metadata says."""
    if frame.format.name.startswith("gray16"):  # thermal and scientific cameras
        picture = to_8_bits(frame.to_ndarray()[..., None]).repeat(3, 2)
    else:
        picture = frame.to_ndarray(format="rgb24")
    return np.ascontiguousarray(np.rot90(picture, round(frame.rotation / 90)))


class VideoWriter:
    """Writes an MP4 with the MPEG-4 codec, which every build of FFmpeg can encode.

    Frames are resized to the size of `like`. A failed write raises an error that names the file,
    and deletes the file, since an MP4 without its final index cannot be played.
    """

    def __init__(self, path: Path, rate: float, like: np.ndarray) -> None:
        import av

        self.path, self._closed = path, False
        with as_user_error(f"cannot write {path}", OSError, av.FFmpegError):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._container = av.open(str(path.absolute()), "w", format="mp4")
        rate = rate if 0.01 <= rate <= 600 else _DEFAULT_RATE
        with self._writing():
            self._stream = self._container.add_stream(
                "mpeg4", Fraction(rate).limit_denominator(100), {"qmin": "3", "qmax": "3"}
            )
            self._stream.height, self._stream.width = like.shape[:2]

    def add(self, picture: np.ndarray) -> None:
        import av

        with self._writing():
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        if not self._closed:
            with self._writing():
                self._container.mux(self._stream.encode(None))
                self._container.close()
            self._closed = True

    @contextmanager
    def _writing(self) -> Iterator[None]:
        import av

        try:
            with as_user_error(f"cannot write {self.path}", OSError, av.FFmpegError):
                yield
        except UserError:
            self._closed = True
            with suppress(OSError, av.FFmpegError):
                self._container.close()
            with suppress(OSError):
                self.path.unlink()
            raise
