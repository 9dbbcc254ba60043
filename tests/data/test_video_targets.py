import numpy as np
import pytest

from tests.data.test_video import write
from tests.data.tool_files import photo, snapshot
from unida_d2.data.catalog import picture_files
from unida_d2.data.formats import video_frames
from unida_d2.data.io.images import read_picture
from unida_d2.utils.errors import UserError


def moving(places):
    """A bright bar at each of these columns, with a camera's noise."""
    frames = np.random.default_rng(0).integers(98, 103, (len(places), 64, 256, 3), np.uint8)
    for frame, x in zip(frames, places, strict=True):
        frame[:, x : x + 8] = 255
    return frames


def places(name):
    columns = (read_picture(file).mean((0, 2)) for file in picture_files(str(name)))
    return [int(np.argmax(brightness > 200)) for brightness in columns]


@pytest.mark.parametrize("codec", ["mpeg4", "libx264"])  # with many key frames, and with few
def test_frames_are_spread_over_the_file(codec, tmp_path, monkeypatch):
    monkeypatch.setattr(video_frames, "MAX_FRAMES", 10)
    found = places(write(tmp_path / "x.mp4", moving(range(240)), codec=codec))
    assert len(found) == 10 and np.abs(np.array(found) - np.arange(0, 240, 24)).max() <= 12


def test_near_duplicates_are_dropped_and_frames_are_saved_once(tmp_path):
    video = write(tmp_path / "x.mkv", moving([0] * 9 + [80] * 9 + [0] * 9 + [160]), codec="libx264")
    before, cache = snapshot(tmp_path), None
    for name in (video, tmp_path):
        assert places(name) == [0, 80, 160]
        saved = snapshot(picture_files(str(name))[0].rpartition("/")[0])
        assert saved == (cache := cache or saved)
    assert snapshot(tmp_path) == before
    assert places(write(video, moving([40]), codec="libx264")) == [40]


def test_a_folder_gives_its_pictures_and_videos_but_no_predictions(tmp_path, caplog):
    (tmp_path / "bad.mp4").write_text("x")
    with pytest.raises(UserError, match=r"bad\.mp4: not a video"):
        picture_files(str(tmp_path))
    photo(tmp_path / "a.jpg")
    for folder in ("out/panoptic", "out/overlays"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("b.MP4", "out/overlays/b.mp4"):
        write(tmp_path / name, moving([0, 80]))
    assert len(picture_files(str(tmp_path))) == 3
    assert "bad.mp4: not a video" in caplog.text
