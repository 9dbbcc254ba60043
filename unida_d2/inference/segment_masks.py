"""Each segment's mask within its box, so that the work on a segment follows its own size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pycocotools import mask as coco_mask

from ..data.formats.base import Record
from ..structures import PanopticLabel, Size


@dataclass(frozen=True)
class SegmentMask:
    info: Record  # its entry in COCO's `segments_info`
    class_index: int
    pixels: np.ndarray  # bytes of the box's shape: 1 inside the segment, else 0
    picture_size: Size

    @property
    def corner(self) -> tuple[int, int]:
        """The x and y of the box's first pixel."""
        return self.info["bbox"][0], self.info["bbox"][1]

    def rle(self) -> Record:
        """Return COCO's compressed run lengths, which go down the whole picture's columns."""
        (height, width), (left, top) = self.picture_size, self.corner
        padded = np.pad(self.pixels, ((1, 1), (0, 0))).T
        columns, rows = np.nonzero(padded[:, 1:] != padded[:, :-1])
        # Where a run goes on in the next column, its end and the next start cancel.
        places, times = np.unique((columns + left) * height + rows + top, return_counts=True)
        changes = places[(times == 1) & (places < height * width)]
        counts = np.diff(changes, prepend=0, append=height * width).tolist()
        encoded = coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
        return {"size": [height, width], "counts": encoded["counts"].decode()}


def segment_masks(label: PanopticLabel, segments: Sequence[Record]) -> Iterator[SegmentMask]:
    """Yield the masks of `segments`, which are entries that `write_label` returned."""
    ids, classes = label.ids.numpy(), label.classes.tolist()
    for info in segments:
        left, top, width, height = info["bbox"]
        inside = ids[top : top + height, left : left + width] == info["id"]
        yield SegmentMask(info, classes[info["id"] - 1], inside.view(np.uint8), label.size)
