"""Pictures of more than 8 bits, TIFF's variants, and files with several pages."""

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, features

from unida_d2.data.io import decoding
from unida_d2.data.io.decoding import open_pages
from unida_d2.data.io.images import read_picture
from unida_d2.data.io.value_range import to_8_bits
from unida_d2.utils.errors import UserError

GREY = np.random.default_rng(0).integers(256, size=(40, 64)).astype(np.uint8)
GREY[0, :32], GREY[0, 32:] = 0, 255
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], -1)
TURNS = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, -1),
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: np.rot90,
}


def scaled(picture, low, high, dtype):
    values = low + picture / 255 * (high - low)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def difference(result, expected):
    assert result.dtype == np.uint8 and result.shape == (*expected.shape[:2], 3)
    return np.abs(result.astype(int) - np.atleast_3d(expected)).max()


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 1023, "u2"),
        (0, 4095, ">u2"),
        (0, 16383, "u2"),
        (29000, 29600, "u2"),
        (-1000, 3000, "i2"),
        (0, 255, "i4"),
        (0, 255, "i8"),
        (0, 2**32 - 1, "u4"),
        (15, 35, "f4"),
        (-20, -5, "f8"),
        (0, 1, "f2"),
        (0, 0.003, "f4"),
    ],
)
@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_a_tiff_keeps_its_real_range(low, high, dtype, picture, compression, tmp_path):
    kind = "rgb" if picture.ndim == 3 else "minisblack"
    pixels = scaled(picture, low, high, dtype)
    tifffile.imwrite(tmp_path / "x.tif", pixels, photometric=kind, compression=compression)
    assert difference(read_picture(tmp_path / "x.tif"), picture) == 0


@pytest.mark.parametrize("suffix", ["png", "pnm", "jp2"])
@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
def test_twelve_bits_in_other_sixteen_bit_files(suffix, picture, tmp_path):
    pixels = scaled(np.atleast_3d(picture)[..., ::-1], 0, 4095, "u2")
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == "jp2" else []
    assert cv2.imwrite(str(path := tmp_path / f"x.{suffix}"), pixels, lossless)
    assert difference(read_picture(path), picture) <= 1


def test_planar_channels_and_alpha(tmp_path):
    pixels = np.dstack([scaled(COLOUR, 0, 4095, "u2"), np.full(GREY.shape, 65535, "u2")])
    planes = np.moveaxis(pixels, 2, 0)
    tifffile.imwrite(tmp_path / "x.tif", planes, photometric="rgb", planarconfig="separate")
    cv2.imwrite(str(tmp_path / "x.png"), pixels[..., [2, 1, 0, 3]])
    assert [difference(read_picture(tmp_path / n), COLOUR) for n in ("x.tif", "x.png")] == [0, 0]


def test_a_tiff_in_which_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", scaled(GREY, 0, 4095, "u2"), photometric="miniswhite")
    assert difference(read_picture(tmp_path / "x.tif"), 255 - GREY) == 0


def test_declared_missing_data_does_not_count_for_the_range(tmp_path):
    pixels, expected = scaled(GREY, 15, 35, "f4"), GREY.copy()
    pixels[20:], expected[20:] = -9999, 0
    tifffile.imwrite(tmp_path / "x.tif", pixels, extratags=[(42113, "s", 0, "-9999")])
    assert difference(read_picture(tmp_path / "x.tif"), expected) == 0


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_many_channels_are_refused_with_their_number(dtype, tmp_path):
    pixels = np.zeros((8, 9, 5), dtype)
    tifffile.imwrite(tmp_path / "x.tif", pixels, photometric="minisblack", planarconfig="contig")
    with pytest.raises(UserError, match=r"x.tif: .*it has 5 channels"):
        read_picture(tmp_path / "x.tif")


@pytest.mark.parametrize(("low", "high"), [(0, 65535), (9000, 40000), (45000, 58000)])
def test_true_sixteen_bit_pictures_are_not_stretched(low, high):
    pixels = scaled(COLOUR, low, high, "u2")
    assert np.array_equal(to_8_bits(pixels), (pixels / 257).round())


@pytest.mark.parametrize(("factor", "dtype"), [(257, "u2"), (1, "u2"), (1, "i4")])
def test_a_dark_eight_bit_picture_in_a_deeper_file_stays_dark(factor, dtype):
    dark = 10 + COLOUR // 8
    assert np.array_equal(to_8_bits(dark.astype(dtype) * factor), dark)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "outliers"),
    [
        (0, 1023, "u2", [65535] * 5),
        (29000, 29600, "u2", [0, 0, 65535, 65535, 65535]),
        (15, 35, "f4", [np.nan, np.inf, -np.inf, 3e38, -3e38]),
    ],
)
def test_outliers_change_only_their_own_pixels(low, high, dtype, outliers):
    pixels = scaled(GREY, low, high, dtype)[..., None]
    pixels[-1, :5, 0] = outliers
    assert np.array_equal(to_8_bits(pixels)[:-1, :, 0], GREY[:-1])


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [(np.nan, "f4", 0), (0.5, "f4", 128), (0, "u2", 0), (40000, "u2", 156), (-3, "i4", 0)],
)
def test_a_picture_of_one_value(value, dtype, expected):
    assert (to_8_bits(np.full((3, 4, 1), value, dtype)) == expected).all()


@pytest.mark.parametrize("low", [0, 100, 29000])
def test_the_scale_changes_gradually_with_the_range(low):
    spans = np.geomspace(200, 65535 - low, 600)  # each 1% wider than the last
    results = [to_8_bits(scaled(GREY, low, low + span, "u2")[..., None]) for span in spans]
    assert np.abs(np.diff(np.array(results, int), axis=0)).max() <= 10


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e6), st.sampled_from(["f4", "f8", "i4"]))
def test_the_order_of_values_is_kept(low, span, dtype):
    pixels = scaled(GREY, low, low + span, dtype)
    result = to_8_bits(pixels[..., None]).ravel().astype(int)
    assert (np.diff(result[pixels.argsort(axis=None)]) >= 0).all()


@pytest.mark.parametrize("orientation", TURNS)
@pytest.mark.parametrize("kind", ["grey", "16-bit", "RGBA", "16-bit colour", "float"])
def test_a_tiffs_orientation_is_applied(orientation, kind, tmp_path):
    pixels, expected = {
        "grey": (GREY, GREY),
        "16-bit": (scaled(GREY, 0, 65535, "u2"), GREY),
        "RGBA": (np.dstack([COLOUR, GREY]), COLOUR),
        "16-bit colour": (scaled(COLOUR, 0, 65535, "u2"), COLOUR),
        "float": (scaled(GREY, 0, 1, "f4"), GREY),
    }[kind]
    colours = "rgb" if pixels.ndim == 3 else "minisblack"
    tags = [(274, "H", 1, orientation)]
    tifffile.imwrite(tmp_path / "x.tif", pixels, photometric=colours, extratags=tags)
    assert difference(read_picture(tmp_path / "x.tif"), TURNS[orientation](expected)) == 0


def test_the_orientation_of_a_sixteen_bit_colour_png_is_applied(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    metadata = [np.frombuffer(exif.tobytes().removeprefix(b"Exif\0\0"), np.uint8)]
    pixels = scaled(COLOUR[..., ::-1], 0, 4095, "u2")
    cv2.imwriteWithMetadata(str(tmp_path / "x.png"), pixels, [cv2.IMAGE_METADATA_EXIF], metadata)
    assert difference(read_picture(tmp_path / "x.png"), np.rot90(COLOUR, -1)) == 0


@pytest.mark.parametrize("suffix", ["tif", "gif", "png"])
def test_all_pages_can_be_read_and_reading_one_warns(suffix, tmp_path, caplog):
    pictures = [GREY, 255 - GREY, GREY // 2]
    first, *rest = map(Image.fromarray, pictures)
    first.save(path := tmp_path / f"x.{suffix}", save_all=True, append_images=rest)
    with open_pages(path) as pages:
        assert [difference(pages.read(n), pictures[n]) for n in range(pages.count)] == [0, 0, 0]
    assert difference(read_picture(path), GREY) == 0
    assert f"x.{suffix} has 3 pages" in caplog.text


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_cut_stack_gives_its_turned_pages_and_then_an_error(dtype, tmp_path):
    pictures, path = [GREY, 255 - GREY, GREY // 2], tmp_path / "x.tif"
    for picture in pictures:
        tifffile.imwrite(path, picture.astype(dtype), append=True, extratags=[(274, "H", 1, 8)])
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[2].offset
    path.write_bytes(path.read_bytes()[:end])
    with open_pages(path) as pages:
        assert [difference(pages.read(n), np.rot90(pictures[n])) for n in (0, 1)] == [0, 0]
        with pytest.raises(UserError, match="cut short after 2 pages"):
            pages.read(pages.count - 1)


def test_a_thumbnail_is_not_a_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "x.tif") as tiff:
        tiff.write(GREY[::4, ::4], subfiletype=1)
        tiff.write(GREY)
    with open_pages(tmp_path / "x.tif") as pages:
        assert (pages.count, difference(pages.read(0), GREY)) == (1, 0)


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize("length", [4, 8, 30, 100, 3000])
def test_a_cut_deep_file_is_named(suffix, length, tmp_path):
    pixels, path = scaled(COLOUR, 0, 4095, "u2"), tmp_path / f"cut.{suffix}"
    tifffile.imwrite(path, pixels) if suffix == "tif" else cv2.imwrite(str(path), pixels)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match=f"cut.{suffix}"):
        read_picture(path)


def test_an_animation_cut_at_any_byte_is_read_or_named(tmp_path):
    first, *rest = (Image.fromarray(GREY[n : n + 2, :4]) for n in (1, 3, 5))
    first.save(path := tmp_path / "x.gif", save_all=True, append_images=rest)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        try:
            assert read_picture(path).shape == (2, 4, 3)
        except UserError as problem:
            assert "x.gif" in str(problem)


def test_an_oversized_deep_tiff_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", GREY.size - 1)
    tifffile.imwrite(tmp_path / "x.tif", GREY.astype("f8"))
    with pytest.raises(UserError, match="megapixels"):
        read_picture(tmp_path / "x.tif")


def test_a_missing_decoder_is_named(tmp_path, monkeypatch):
    Image.fromarray(COLOUR).save(tmp_path / "x.avif")
    assert read_picture(tmp_path / "x.avif").shape == COLOUR.shape
    monkeypatch.setattr("PIL.AvifImagePlugin.SUPPORTED", False)
    monkeypatch.setattr(features, "check", lambda _: False)
    with pytest.raises(UserError, match="no AVIF decoder"):
        read_picture(tmp_path / "x.avif")
