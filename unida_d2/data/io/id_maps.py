"""Maps of segment ids, and their PNG files."""

from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
from PIL import Image

from ...utils.errors import UserError, as_user_error
from ...utils.files import write_errors
from .decoding import DAMAGE, open_picture


def find_runs(*maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat start indices and lengths of the runs, within a row, where no map changes."""
    first = np.zeros(maps[0].shape, bool)
    first[:, 0] = True
    for pixels in maps:
        first[:, 1:] |= pixels[:, 1:] != pixels[:, :-1]
    starts = np.flatnonzero(first)
    return starts, np.diff(starts, append=first.size)


class Runs:
    """A run-length encoded 2-D map. A label has about a hundredth as many runs as pixels."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.shape = pixels.shape
        self.starts, self.lengths = find_runs(pixels)
        values, self.numbers = np.unique(pixels.ravel()[self.starts], return_inverse=True)
        self.values: list[int] = values.tolist()

    def paint(self, table: np.ndarray) -> np.ndarray:
        """The map in which each of `values` is replaced by its entry in `table`."""
        return np.repeat(table[self.numbers], self.lengths).reshape(self.shape)

    def save(self, ids: list[int], path: Path) -> dict[int, dict[str, Any]]:
        """Write a COCO panoptic PNG with one id per value, and return each id's area and box."""
        table = np.array(ids, "<u4")
        rgba = self.paint(table).view(np.uint8).reshape(*self.shape, 4)
        # Flat regions need no filter, and without one encoding is several times as fast.
        rgb, unfiltered = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), imagecodecs.PNG.FILTER.NONE
        with as_user_error(f"cannot write {path}", imagecodecs.PngError, ValueError):
            png = imagecodecs.png_encode(rgb, level=1, filter=unfiltered)
        with write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(png)

        order = np.argsort(table[self.numbers], kind="stable")
        found, first = np.unique(table[self.numbers[order]], return_index=True)
        (y, x), lengths = np.divmod(self.starts[order], self.shape[1]), self.lengths[order]
        left, top = np.minimum.reduceat(x, first), y[first]
        right, bottom = np.maximum.reduceat(x + lengths, first), np.maximum.reduceat(y + 1, first)
        boxes = np.stack([left, top, right - left, bottom - top], 1).tolist()
        rows = zip(found.tolist(), np.add.reduceat(lengths, first).tolist(), boxes, strict=True)
        return {id_: {"area": area, "bbox": box} for id_, area, box in rows}


def colour_ids(picture: Image.Image) -> np.ndarray:
    """Decode segment ids from colours, as R + 256 G + 65536 B."""
    padded = picture.convert("RGBA") if picture.mode != "RGB" else picture
    raw = padded.tobytes("raw", "RGBX" if padded.mode == "RGB" else "RGBA")
    return np.frombuffer(raw, "<u4").reshape(picture.height, picture.width) & 0xFFFFFF


def read_values(path: str) -> np.ndarray:
    """Read the stored values of a single-channel file. A palette is not applied."""
    with open_picture(path) as picture, as_user_error(path, *DAMAGE):
        if len(picture.getbands()) > 1:
            raise UserError(f"{path}: expected one channel of ids, but it holds colours")
        return np.asarray(picture)
