import numpy as np
import pytest
from PIL import Image

from unida_d2.data.io import images
from unida_d2.data.io.images import SUFFIXES, list_pictures, read_picture
from unida_d2.utils.errors import UserError

RAMP = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (32, 1))
COLOUR = Image.fromarray(np.stack([RAMP, 255 - RAMP, RAMP // 2], -1))


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "png"), ("RGBA", "png"), ("P", "png"), ("CMYK", "jpg")]
)
def test_colour_modes(mode, suffix, tmp_path):
    COLOUR.convert(mode).save(path := tmp_path / f"straße 街.{suffix}")
    shown = np.asarray(Image.open(path).convert("RGB")).astype(int)
    assert np.abs(read_picture(path) - shown).max() <= 2


@pytest.mark.parametrize("suffix", sorted(SUFFIXES))
def test_every_listed_format_is_read(suffix, tmp_path):
    if Image.registered_extensions()[suffix] not in Image.SAVE:
        pytest.skip("Pillow cannot write it")
    Image.fromarray(RAMP).convert("RGB").save(path := tmp_path / f"x{suffix}", sizes=[(64, 32)])
    assert np.abs(read_picture(path)[..., 1] - RAMP.astype(int)).mean() < 3


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(RAMP.astype(np.uint16) * 257).save(tmp_path / "x.png")
    assert np.array_equal(read_picture(tmp_path / "x.png")[..., 0], RAMP)


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    COLOUR.save(tmp_path / "x.jpg", exif=exif, quality=98)
    assert np.abs(read_picture(tmp_path / "x.jpg") - np.rot90(COLOUR, -1).astype(int)).mean() < 3


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("share", [0, 0.9])
def test_a_cut_file_is_named(suffix, share, tmp_path):
    Image.effect_noise((128, 128), 60).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match=f"cut.{suffix}"):
        read_picture(path)


def test_too_many_pixels_are_refused(tmp_path):
    Image.new("1", (12000, images.MAX_PIXELS // 12000 + 1)).save(tmp_path / "huge.png")
    with pytest.raises(UserError, match="megapixels"):
        read_picture(tmp_path / "huge.png")


def test_listing_takes_subfolders_and_any_case_but_no_strays(tmp_path):
    for name in ("b/x.JPG", "a/x.jpg", "a/._x.jpg", ".cache/y.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list_pictures(tmp_path) == [tmp_path / "a/x.jpg", tmp_path / "b/x.JPG"]
