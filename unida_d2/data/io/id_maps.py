"""Maps of segment ids, and their PNG files."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ...utils.errors import UserError, as_user_error
from ...utils.files import write_errors
from .decoding import DAMAGE, open_picture


def find_runs(*maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat start indices and lengths of the runs, within a row, where no map changes."""
    flat, *others = (pixels.ravel() for pixels in maps)
    first = np.empty(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=first[1:-1])
    for flat in others:
        first[1:-1] |= flat[1:] != flat[:-1]
    first[:: maps[0].shape[1]] = True  # the start of each row, and the end of the last
    edges = first.nonzero()[0]
    return edges[:-1], edges[1:] - edges[:-1]


class Runs:
    """A run-length encoded 2-D map. A label has about a hundredth as many runs as pixels."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.shape = pixels.shape
        self.starts, self.lengths = find_runs(pixels)
        of_runs = pixels.ravel()[self.starts]
        values = np.unique(of_runs, sorted=False)
        values.sort()
        self.numbers = values.searchsorted(of_runs)
        self.values: list[int] = values.tolist()

    def paint(self, table: np.ndarray) -> np.ndarray:
        """The map in which each of `values` is replaced by its entry in `table`."""
        return np.repeat(table[self.numbers], self.lengths).reshape(self.shape)

    def save(self, ids: list[int], path: Path, quick: bool = False) -> dict[int, dict[str, Any]]:
        """Write a COCO panoptic PNG with one id per value, and return each id's area and box."""
        table = np.array(ids, "<u4")
        rgba = self.paint(table).view(np.uint8).reshape(*self.shape, 4)
        if not (png := _encode(rgba, quick)):
            raise UserError(f"cannot write {path}: the label cannot be encoded as a PNG")
        with write_errors(path):
            if not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(png)
        return self._shapes(ids)

    def _shapes(self, ids: list[int]) -> dict[int, dict[str, Any]]:
        rows = {id_: row for row, id_ in enumerate(sorted(set(ids)))}
        of_runs = np.array([rows[id_] for id_ in ids])[self.numbers]
        y = self.starts // self.shape[1]
        x = self.starts - y * self.shape[1]
        areas, right, bottom = np.zeros((3, len(rows)), np.int64)
        left, top = np.full((2, len(rows)), max(self.shape))
        np.add.at(areas, of_runs, self.lengths)
        np.minimum.at(left, of_runs, x)
        np.minimum.at(top, of_runs, y)
        np.maximum.at(right, of_runs, x + self.lengths)
        np.maximum.at(bottom, of_runs, y + 1)
        boxes = np.array([left, top, right - left, bottom - top]).T.tolist()
        found = zip(rows, areas.tolist(), boxes, strict=True)
        return {id_: {"area": area, "bbox": box} for id_, area, box in found}


def _encode(rgba: np.ndarray, quick: bool) -> bytes:
    """Flat regions need no filter, so the quick encoder is several times as fast."""
    if not quick:
        return cv2.imencode(".png", cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGR))[1].tobytes()
    import imagecodecs  # on first use, so that COCO panoptic sets train without it

    rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    return bytes(imagecodecs.png_encode(rgb, level=1, filter=imagecodecs.PNG.FILTER.NONE))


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
