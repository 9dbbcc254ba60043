"""Lists the pictures in a folder, and reads a picture."""

import logging
import os
from pathlib import Path

import numpy as np

from ...utils.errors import UserError, log_once
from .decoding import DAMAGE, MAX_PIXELS, SUFFIXES, open_pages, open_picture
from .folders import files_below
from .label_files import Finding, find_labels
from .output_files import find_outputs

__all__ = [
    "DAMAGE",
    "MAX_PIXELS",
    "SUFFIXES",
    "is_picture",
    "list_pictures",
    "open_picture",
    "pictures_below",
    "read_picture",
]

logger = logging.getLogger(__name__)
_folders_with_pages: set[str] = set()


def is_picture(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def pictures_below(folder: Path) -> list[str]:
    """The pictures in `folder` and below, as sorted relative paths.

    Label images and this package's own outputs are left out, and the log says which. The name of
    `folder` itself is not judged, so any folder can be used by naming it directly.
    """
    return _sort_files(folder)[0]


def list_pictures(folder: Path) -> list[Path]:
    """`pictures_below` as full paths. A folder without pictures is an error."""
    pictures, left_out = _sort_files(folder)
    if pictures:
        return sorted(folder / name for name in pictures)
    if left_out:
        raise UserError(
            f"{folder}: no pictures in this folder, only labels or outputs such as "
            f"{left_out[0]}; to use them as pictures, name their own folder"
        )
    raise UserError(f"{folder}: no pictures in this folder (JPEG, PNG, TIFF, WebP and the like)")


def _sort_files(folder: Path) -> tuple[list[str], list[str]]:
    """The picture files to use, and those that are left out."""
    files = files_below(folder)
    pictures: list[str] = []
    others: list[str] = []
    for name in files:
        (pictures if is_picture(name) else others).append(name)
    if others:
        log_once(f"{folder}: {len(others)} files are not pictures, such as {others[0]}")
    outputs = find_outputs(folder, pictures, others)
    findings = {Finding.OUTPUT: outputs}
    findings |= find_labels(folder, sorted(set(pictures).difference(outputs)), others)
    left_out: set[str] = set()
    for finding, names in findings.items():
        if names:
            log_once(f"{folder}: {len(names)} {finding.text.format(min(names))}", finding.level)
            left_out.update(names if finding.left_out else ())
    return [name for name in pictures if name not in left_out], sorted(left_out)


def read_picture(path: str | Path) -> np.ndarray:
    """Read a picture as (H, W, 3) 8-bit RGB, turned as its EXIF orientation says.

    The result depends on the file alone. `value_range.to_8_bits` gives the rule for files of more
    than 8 bits, and its limit. Of a file with several pages this reads the first, with one warning
    per folder; `decoding.open_pages` reads them all.
    """
    with open_pages(path) as pages:
        if pages.count > 1 and (folder := os.path.dirname(path)) not in _folders_with_pages:
            _folders_with_pages.add(folder)
            logger.warning(
                "%s has %d pages. Only the first page of such files is used; "
                "save each page as a file to use them all",
                path,
                pages.count,
            )
        return pages.read(0)
