"""Finds and reads pictures."""

import os
import re
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...utils.errors import UserError, as_user_error, log_once
from .folders import files_below

# Of all that Pillow opens, the formats that hold pictures and are decoded by Pillow itself.
_FORMATS = "AVIF BMP DDS DIB GIF ICO JPEG JPEG2000 MPO PCX PNG PPM PSD QOI SGI SUN TGA TIFF WEBP"
_KNOWN = {s: f for s, f in Image.registered_extensions().items() if f in _FORMATS.split()}
_OPENERS = [name for name in Image.ID if name in _KNOWN.values()]
# In a folder, an icon or an editor's file is a stray.
SUFFIXES = {suffix for suffix, name in _KNOWN.items() if name not in ("DDS", "ICO", "PSD")}
MAX_PIXELS = 120_000_000
DAMAGE = (OSError, SyntaxError, ValueError, EOFError)  # how Pillow meets a broken file
_ID_MAPS = re.compile(r"(.*/)?panoptic[^/]*(?=\.json$)", re.IGNORECASE)


def is_picture(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def pictures_below(folder: Path) -> list[str]:
    """Relative paths. The id maps of a COCO panoptic set are not pictures."""
    files = files_below(folder)
    labels = tuple(f"{match[0].lower()}/" for match in map(_ID_MAPS.match, files) if match)
    pictures: list[str] = []
    others: list[str] = []
    for name in files:
        (pictures if is_picture(name) and not name.lower().startswith(labels) else others).append(
            name
        )
    if others:
        log_once(f"{folder}: {len(others)} files are not pictures, such as {others[0]}")
    return pictures


def list_pictures(folder: Path) -> list[Path]:
    """The pictures in `folder` and below, sorted."""
    if pictures := pictures_below(folder):
        return sorted(folder / name for name in pictures)
    raise UserError(f"{folder}: no pictures in this folder (JPEG, PNG, TIFF, WebP and the like)")


def open_picture(path: str | Path) -> Image.Image:
    """The picture with only its header read, so that an oversized one is refused at once."""
    too_large = UserError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    with as_user_error(path, *DAMAGE), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            picture = Image.open(path, formats=_OPENERS)
        except Image.DecompressionBombError:
            raise too_large from None
        except Image.UnidentifiedImageError:
            raise UserError(f"{path}: not a picture, or a damaged one") from None
    if picture.width * picture.height > MAX_PIXELS:
        picture.close()
        raise too_large
    return picture


def read_picture(path: str | Path) -> np.ndarray:
    """(H, W, 3) 8-bit RGB, turned as its EXIF orientation says."""
    with open_picture(path) as opened, as_user_error(path, *DAMAGE):
        ImageOps.exif_transpose(opened, in_place=True)
        picture = opened
        if picture.mode[0] in "IF":  # deep grey, which `convert` would clip at 255
            grey = np.asarray(picture) * (255 if picture.mode == "F" else 1 / 257)
            picture = Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
        picture.info.pop("transparency", None)  # alpha is dropped, and `convert` would warn of that
        return np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))
