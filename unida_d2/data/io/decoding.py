"""Decodes picture files to 8-bit RGB.

Pillow reads 8-bit files. It drops the lower bits of 16-bit colour and cannot open many scientific
TIFFs, so tifffile reads deeper TIFFs, and OpenCV other 16-bit colour files.
"""

import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin, features

from ...utils.errors import UserError, as_user_error
from .value_range import to_8_bits

# The raster formats that Pillow decodes itself, without an external program.
_FORMATS = "AVIF BMP DDS DIB GIF ICO JPEG JPEG2000 MPO PCX PNG PPM PSD QOI SGI SUN TGA TIFF WEBP"
_KNOWN = {s: f for s, f in Image.registered_extensions().items() if f in _FORMATS.split()}
_OPENERS = [name for name in Image.ID if name in _KNOWN.values()]
# The suffixes of pictures in a folder. Textures, icons and Photoshop files must be named directly.
SUFFIXES = {suffix for suffix, name in _KNOWN.items() if name not in ("DDS", "ICO", "PSD")}
MAX_PIXELS = 120_000_000
DAMAGE = (OSError, SyntaxError, ValueError, EOFError)  # what Pillow raises for a broken file
# Parsers of multi-page files also fail in these ways on a damaged header.
_DECODING = (
    *DAMAGE,
    RuntimeError,
    LookupError,
    TypeError,
    ArithmeticError,
    struct.error,
    MemoryError,
    cv2.error,
)
# The further frames of other formats are previews, depth maps or layers.
_ANIMATED = ("AVIF", "GIF", "PNG", "WEBP")
_NO_DECODER = {
    ".avif": "this build of Pillow has no AVIF decoder; install Pillow from PyPI",
    ".heic": "HEIC cannot be read; convert it to JPEG or PNG",
    ".heif": "HEIF cannot be read; convert it to JPEG or PNG",
}
_INVERTED_GREY, _GREY, _RGB = range(3)  # TIFF's photometric interpretations
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_ALPHA = (1, 2)  # TIFF's kinds of extra sample


@dataclass(frozen=True)
class Pages:
    """The pages of a TIFF, the frames of an animation, or the one picture of any other file."""

    count: int
    read: Callable[[int], np.ndarray]  # (H, W, 3) 8-bit RGB, in the orientation a viewer shows


def check_size(path: str | Path, pixels: float) -> None:
    if pixels > MAX_PIXELS:
        raise _too_large(path)


def _too_large(path: str | Path) -> UserError:
    return UserError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels")


def open_picture(path: str | Path) -> ImageFile.ImageFile:
    """Open a file with Pillow, and refuse an oversized picture before it is decoded."""
    with as_user_error(path, *DAMAGE), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        warnings.filterwarnings("ignore", "image file could not be identified")
        try:
            picture = Image.open(path, formats=_OPENERS)
        except Image.DecompressionBombError:
            raise _too_large(path) from None
        except Image.UnidentifiedImageError:
            raise UserError(f"{path}: {_why_unidentified(Path(path))}") from None
    if picture.width * picture.height > MAX_PIXELS:
        picture.close()
        raise _too_large(path)
    return picture


def _why_unidentified(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in _NO_DECODER and not (suffix == ".avif" and features.check("avif")):
        return _NO_DECODER[suffix]
    return "not a picture, or a damaged one"


def decoding(path: str | Path) -> AbstractContextManager[None]:
    return as_user_error(f"{path}: cannot be decoded", *_DECODING)


def open_pages(path: str | Path) -> AbstractContextManager[Pages]:
    """Open a picture file. A page is decoded when it is read."""
    return _open_tiff(path) if is_tiff(path) else _open_other(path)


def is_tiff(path: str | Path) -> bool:
    with as_user_error(path, OSError), open(path, "rb") as file:
        return file.read(4) in TiffImagePlugin.PREFIXES


def picture_size(path: str | Path) -> tuple[int, int]:
    """Return the height and width that a viewer shows, without decoding the picture."""
    if is_tiff(path):
        with decoding(path), tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            size = page.imagelength, page.imagewidth
            orientation = page.tags.valueof(ExifTags.Base.Orientation)
        check_size(path, size[0] * size[1])
    else:
        with open_picture(path) as picture, decoding(path):
            size = picture.height, picture.width
            # The base class's method, since that for PNG decodes the pixels to look behind them.
            orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    return (size[1], size[0]) if orientation in _SIDEWAYS else size


@contextmanager
def _open_other(path: str | Path) -> Iterator[Pages]:
    with open_picture(path) as picture:
        with decoding(path):
            count = getattr(picture, "n_frames", 1) if picture.format in _ANIMATED else 1
            deep_colour = count == 1 and has_deep_colour(picture, path)

        def read(number: int) -> np.ndarray:
            with decoding(path):
                if deep_colour:
                    return _read_deep_colour(path)
                if count > 1:
                    picture.seek(number)
                # Turning a frame in place would break the decoding of the next one.
                return _read_with_pillow(picture.copy() if count > 1 else picture)

        yield Pages(count, read)


def _read_with_pillow(picture: Image.Image) -> np.ndarray:
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode[0] in "IF":  # deep grey, which `convert` would clip at 255
        return to_8_bits(np.asarray(picture)[..., None]).repeat(3, 2)
    picture.info.pop("transparency", None)  # alpha is dropped, and `convert` would warn of that
    return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))


def has_deep_colour(picture: ImageFile.ImageFile, path: str | Path) -> bool:
    """Whether the file has 16-bit channels that Pillow would cut to their upper 8 bits."""
    if picture.mode not in ("RGB", "RGBA"):
        return False
    if picture.format == "JPEG2000":  # Pillow does not expose the depth in the SIZ segment
        with open(path, "rb") as file:
            size_segment = file.read(2**16).partition(b"\xff\x4f\xff\x51")[2]
        return size_segment[38:39] == b"\x0f"
    if picture.format in ("PNG", "PPM") and picture.tile:
        return picture.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65535))
    return False


def _read_deep_colour(path: str | Path) -> np.ndarray:
    """OpenCV applies the EXIF orientation and drops alpha."""
    bgr = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if bgr is None:
        raise ValueError("damaged or cut short")
    return to_8_bits(bgr[..., ::-1])


@contextmanager
def _open_tiff(path: str | Path) -> Iterator[Pages]:
    with decoding(path):
        tiff = tifffile.TiffFile(path)
    with tiff, ExitStack() as stack:
        with decoding(path):
            every = list(enumerate(page.aspage() for page in tiff.pages))
            # Thumbnails, pyramid levels and transparency masks are not pages.
            pages = [(n, p) for n, p in every if not (p.is_reduced or p.is_mask)] or every[:1]
            if not pages:
                raise ValueError("damaged or cut short")
            # The last page of a whole file points to no other. If it does, one page is unreadable.
            tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
            cut_short = any(tiff.filehandle.read(tiff.tiff.offsetsize))

        @cache
        def pillow_file() -> Image.Image:
            return stack.enter_context(open_picture(path))

        def read(number: int) -> np.ndarray:
            if number == len(pages):
                raise UserError(f"{path}: damaged or cut short after {number} pages")
            position, page = pages[number]
            with decoding(path):
                check_size(path, page.imagelength * page.imagewidth * page.imagedepth)
                deep = page.dtype not in (np.uint8, np.bool_)
                bands = page.photometric == _GREY and page.samplesperpixel > 2
                if page.photometric in (_INVERTED_GREY, _GREY, _RGB) and (deep or bands):
                    return _read_with_tifffile(page)
                pillow_file().seek(position)
                return _read_with_pillow(pillow_file())

        yield Pages(len(pages) + cut_short, read)


def _read_with_tifffile(page: tifffile.TiffPage) -> np.ndarray:
    channels = page.samplesperpixel - sum(kind in _ALPHA for kind in page.extrasamples)
    channels = 3 if page.photometric == _RGB else channels
    if channels not in (1, 3):
        raise ValueError(f"it has {channels} channels; save one of them, or three as RGB")
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind not in "iuf":
        raise ValueError("it holds a volume or an unusual number type; save a 2-D picture")
    # The axes are separate samples, depth, height, width and interleaved samples.
    planes = page.asarray(squeeze=False)[:, 0]
    pixels = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    pixels = pixels[..., :channels]
    if "GDAL_NODATA" in page.tags and (missing := (pixels == page.nodata).all(2)).any():
        result = np.zeros(pixels.shape, np.uint8)
        result[~missing] = to_8_bits(pixels[~missing][:, None])[:, 0]
    else:
        result = to_8_bits(pixels)
    if page.photometric == _INVERTED_GREY:
        result = 255 - result
    picture = Image.fromarray(result.repeat(3 // channels, 2))
    orientation = ExifTags.Base.Orientation
    picture.getexif()[orientation] = int(page.tags.valueof(orientation, 1))
    return _read_with_pillow(picture)
