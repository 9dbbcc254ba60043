"""Writes a YOLO segmentation dataset, as Ultralytics reads it."""

from collections.abc import Iterator, Sequence

from ...data.formats.base import Record
from ...structures import PanopticLabel
from ..inputs import Item
from ..item_files import ItemFiles
from ..segment_masks import SegmentMask, segment_masks
from .base import DatasetWriter
from .polygons import polygon_per_part, single_polygon


class YoloWriter(DatasetWriter):
    def start(self) -> None:
        # Ultralytics requires the key `val`. A model's own labels are no set to validate on.
        names = dict(enumerate(self.classes.names))
        self.write_yaml("data.yaml", {"train": "images/train", "val": None, "names": names})
        self.name_the_stuff()

    def add(
        self, item: Item, label: PanopticLabel, segments: Sequence[Record], files: ItemFiles
    ) -> None:
        picture = self.add_picture(item, self.folder / "images" / "train", files)
        rows = (row for mask in segment_masks(label, segments) for row in self._rows(mask))
        files.write_text(self.folder / "labels" / "train" / f"{picture.stem}.txt", "".join(rows))

    def _rows(self, mask: SegmentMask) -> Iterator[str]:
        """A row is one object, so a thing has one. Stuff has one for each part."""
        isthing = self.classes[mask.class_index].isthing
        for polygon in [single_polygon(mask)] if isthing else polygon_per_part(mask):
            # Pixel centres, since Ultralytics rounds down.
            shares = ((polygon + 0.5) / mask.picture_size[::-1]).ravel().tolist()
            yield f"{mask.class_index} {' '.join(f'{share:.6f}' for share in shares)}\n"
