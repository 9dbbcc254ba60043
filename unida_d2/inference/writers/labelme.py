"""Writes a LabelMe folder: a JSON file beside each picture."""

import json
from collections.abc import Iterator, Sequence

from ...data.formats.base import Record
from ...structures import PanopticLabel
from ...utils.files import write_text
from ..inputs import Item
from ..item_files import ItemFiles
from ..segment_masks import SegmentMask, segment_masks
from .base import ORIGIN, DatasetWriter
from .polygons import polygon_per_part

_VERSION = "5.2.0"  # a release of LabelMe whose files have these keys


class LabelMeWriter(DatasetWriter):
    def start(self) -> None:
        self._names = [" ".join(name.split()) for name in self.classes.names]  # one line each
        lines = ("__ignore__", "_background_", *self._names)
        write_text(self.folder / "labels.txt", "".join(f"{line}\n" for line in lines))
        self.name_the_stuff()

    def add(
        self, item: Item, label: PanopticLabel, segments: Sequence[Record], files: ItemFiles
    ) -> None:
        picture = self.add_picture(item, self.folder, files)
        content: Record = {
            "version": _VERSION,
            "flags": {},
            "shapes": [x for mask in segment_masks(label, segments) for x in self._shapes(mask)],
            "imagePath": picture.name,
            "imageData": None,
            "imageHeight": label.size[0],
            "imageWidth": label.size[1],
        }
        files.write_text(picture.with_suffix(".json"), json.dumps(content))

    def is_reserved(self, word: str) -> bool:
        """A panoptic.json would make the folder a COCO set."""
        return word == "panoptic" or super().is_reserved(word)

    def _shapes(self, mask: SegmentMask) -> Iterator[Record]:
        """The parts of one segment share a `group_id`."""
        polygons, score = polygon_per_part(mask), mask.info.get("score")
        for polygon in polygons:
            yield {
                "label": self._names[mask.class_index],
                "points": polygon.astype(float).tolist(),
                "group_id": mask.info["id"] if len(polygons) > 1 else None,
                "description": ORIGIN if score is None else f"{ORIGIN}, score {score}",
                "shape_type": "polygon",
                "flags": {},
            }
