"""Writes a COCO instances dataset, in the layout of COCO and CVAT."""

import json
from collections.abc import Sequence
from itertools import count

from ...data.formats.base import Record
from ...data.io.json_list import JsonList
from ...structures import PanopticLabel
from ..inputs import Item
from ..item_files import ItemFiles
from ..segment_masks import segment_masks
from .base import ORIGIN, DatasetWriter

_CLOSING = '\n],\n"images": [\n{}\n]}}\n'
_SEPARATOR = ",\n"


class CocoWriter(DatasetWriter):
    """Masks are run lengths, which keep holes and parts. Image ids are numbers, as tools expect."""

    def start(self) -> None:
        listed = [source.id for source in self.inputs if isinstance(source.id, int)]
        self._free_ids = count(max(listed, default=0) + 1)
        self._images: list[str] = []
        categories = [row | {"supercategory": ""} for row in self.classes.to_coco()]
        head = {"info": {"description": ORIGIN}, "licenses": [], "categories": categories}
        opening = json.dumps(head).removesuffix("}") + ',\n"annotations": [\n'
        path = self.folder / "annotations" / "instances_default.json"
        self._annotations = JsonList(path, opening, len(_CLOSING))

    def add(
        self, item: Item, label: PanopticLabel, segments: Sequence[Record], files: ItemFiles
    ) -> None:
        picture = self.add_picture(item, self.folder / "images" / "default", files)
        image_id = item.id if isinstance(item.id, int) else next(self._free_ids)
        height, width = label.size
        image = {"id": image_id, "file_name": picture.name, "width": width, "height": height}
        annotations = (
            mask.info | {"id": number, "image_id": image_id, "segmentation": mask.rle()}
            for number, mask in enumerate(
                segment_masks(label, segments), self._annotations.count + 1
            )
        )
        entry = json.dumps(image)
        files.append(self._annotations, *annotations, reserve=len(entry + _SEPARATOR))
        self._images.append(entry)
        files.callback(self._images.pop)

    def finish(self) -> None:
        try:
            self._annotations.finish(_CLOSING.format(_SEPARATOR.join(self._images)))
        finally:
            self._annotations.discard()
