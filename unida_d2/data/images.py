"""Finds and reads pictures."""

import logging
import os
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..errors import UserError, blame

logger = logging.getLogger(__name__)

SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
MAX_PIXELS = 120_000_000


def list_pictures(folder: Path) -> list[Path]:
    """The pictures in `folder` and below, sorted. Hidden files and folders are passed over."""
    pictures: list[Path] = []
    others: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            (pictures if path.suffix.lower() in SUFFIXES else others).append(path)
    if not pictures:
        raise UserError(f"{folder}: no pictures in this folder ({' '.join(sorted(SUFFIXES))})")
    if others:
        logger.info("%s: %d files are not pictures, such as %s", folder, len(others), min(others))
    return sorted(pictures)


def open_picture(path: str | Path) -> Image.Image:
    """The picture with only its header read, so that an oversized one is refused at once."""
    with blame(path, OSError, Image.DecompressionBombError), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        picture = Image.open(path)
    if picture.width * picture.height > MAX_PIXELS:
        picture.close()
        raise UserError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    return picture


def read_picture(path: str | Path) -> np.ndarray:
    """(H, W, 3) 8-bit RGB, turned as its EXIF orientation says."""
    open_picture(path).close()
    bgr = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    if bgr is None:
        raise UserError(f"{path}: cannot be decoded; the file is damaged or cut short")
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
