import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.limits import file_size_limit
from unida_d2.data.io.video import Video, VideoWriter
from unida_d2.utils.errors import UserError

NOISE = np.random.default_rng(0).integers(256, size=(100, 48, 64, 3), dtype=np.uint8)


def write(path, pictures=NOISE, times=None, codec="mpeg4", rotation=0, **options):
    """A video at 25 frames per second. `times` are the frames' timestamps in 25ths of a second."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        stream.height, stream.width = pictures[0].shape[:2]
        form = "rgb24" if pictures[0].ndim == 3 else "gray16le"
        stream.pix_fmt = "yuv420p" if form == "rgb24" else form
        if rotation:
            stream.set_display_rotation(rotation)
        for picture, time in zip(pictures, times or range(len(pictures)), strict=True):
            frame = av.VideoFrame.from_ndarray(picture, format=form)
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def numbers(path):
    return [number for number, _ in Video(path).frames()]


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *(("mp4", "libx264"), ("mov", "mpeg4"), ("mkv", "libx264"), ("avi", "mpeg4")),
        *(("webm", "libvpx"), ("ts", "libx264"), ("mpg", "mpeg2video"), ("wmv", "wmv2")),
    ],
)
def test_every_frame_of_a_whole_video_is_read(suffix, codec, tmp_path):
    assert numbers(write(tmp_path / f"é: x.{suffix}", NOISE[:30], codec=codec)) == list(range(30))


def test_a_video_trimmed_without_encoding_is_not_damaged(tmp_path):
    whole = write(tmp_path / "whole.mp4")
    with av.open(str(whole)) as source, av.open(str(tmp_path / "x.mp4"), "w") as trimmed:
        stream = trimmed.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:  # frames before time 0 are stored, but an edit list hides them
                packet.pts -= int(2 / packet.time_base)
                packet.dts -= int(2 / packet.time_base)
                packet.stream = stream
                trimmed.mux(packet)
    assert numbers(tmp_path / "x.mp4") == list(range(50))


@pytest.mark.parametrize("options", [{}, {"live": "1"}], ids=["file", "live recording"])
def test_a_variable_frame_rate_is_not_damage(options, tmp_path):
    times = [*range(50), *range(50, 300, 5)]
    assert numbers(write(tmp_path / "x.mkv", times=times, **options)) == list(range(100))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_cut_video_gives_its_frames_and_then_an_error(suffix, tmp_path):
    path = write(tmp_path / f"x.{suffix}", **({"movflags": "faststart"} if suffix == "mp4" else {}))
    path.write_bytes(path.read_bytes()[: int(0.93 * path.stat().st_size)])
    read = []
    with pytest.raises(UserError, match=f"x.{suffix}: damaged or cut short"):
        for number, _ in Video(path).frames():
            read.append(number)
    assert 50 < len(read) < 100


def test_a_cut_between_two_frames_is_noticed(tmp_path):
    path = write(tmp_path / "x.mp4", movflags="faststart")
    with av.open(str(path)) as container:
        end = list(container.demux())[97].pos
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(UserError, match="cut short; 97 frames"):
        numbers(path)


def test_damage_in_the_middle_is_noticed(tmp_path):
    data = bytearray((path := write(tmp_path / "x.mp4", codec="libx264")).read_bytes())
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    path.write_bytes(data)
    with pytest.raises(UserError, match="damaged"):
        numbers(path)


@pytest.mark.parametrize("turns", range(4))
def test_rotation_metadata_is_applied(turns, tmp_path):
    picture = np.zeros((48, 64, 3), np.uint8)
    picture[:16, :32] = 255
    [(_, shown)] = Video(write(tmp_path / "x.mp4", [picture], rotation=90 * turns)).frames()
    assert np.abs(shown - np.rot90(picture, turns).astype(int)).mean() < 3


def test_thermal_video_keeps_its_range(tmp_path):
    picture = 29000 + 2 * NOISE[0, ..., 0].astype(np.uint16)
    [(_, shown)] = Video(write(tmp_path / "x.mkv", [picture], codec="ffv1")).frames()
    assert np.abs(shown - NOISE[0, ..., :1].astype(int)).max() <= 3


@pytest.mark.parametrize("size", [(48, 64), (33, 47), (1, 1)])
def test_a_written_video_keeps_its_size_rate_and_colours(size, tmp_path):
    picture = np.full((*size, 3), (200, 40, 90), np.uint8)
    writer = VideoWriter(tmp_path / "x.mp4", 29.97, picture)
    for frame in (picture, picture, picture.repeat(2, 0)):
        writer.add(frame)
    writer.close()
    video = Video(tmp_path / "x.mp4")
    assert video.rate == pytest.approx(29.97, abs=0.01)
    frames = np.array([frame for _, frame in video.frames()], int)
    assert frames.shape == (3, *size, 3) and np.abs(frames - picture).max() <= 6


@pytest.mark.parametrize("count", [3, 100])
def test_a_failed_write_names_the_file_and_leaves_no_broken_one(count, tmp_path):
    with file_size_limit(2000), pytest.raises(UserError, match=r"cannot write .*x\.mp4"):
        writer = VideoWriter(tmp_path / "x.mp4", 25, NOISE[0])
        for picture in NOISE[:count]:
            writer.add(picture)
        writer.close()
    assert not (tmp_path / "x.mp4").exists()


def test_pyav_is_not_imported_until_a_video_is_opened():
    code = "import sys, unida_d2.data.io.video; sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
