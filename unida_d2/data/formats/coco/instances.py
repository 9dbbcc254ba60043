"""Reads COCO instances: one JSON file of polygons and RLE masks."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from ....structures import Size
from ....structures.classes import flag, whole_number
from ....utils.errors import ErrorHandler, UserError, handle_errors
from ...io.decoding import check_size, picture_size
from ...io.folders import FileIndex
from ...io.images import pictures_below
from ..base import Record
from ..cache import Decoded
from ..class_file import ClassFile
from ..tool_dataset import Item, Labels, ToolDataset, drawn, warn_of
from . import rle
from .annotations import check_unique, fields_of, id_key, read_json, without_collector
from .layout import file_index
from .search import find_pictures


class InstanceSet(ToolDataset):
    def __init__(self, json_file: Path, images: Path | None = None) -> None:
        """Without `images`, the pictures are looked for around `json_file`."""
        self.json_file, self.images = Path(os.path.abspath(json_file)), images
        super().__init__(str(self.json_file), self.json_file.parent)

    def pictures(self) -> list[str]:
        with without_collector(), fields_of(self.json_file):
            images = self._content()["images"]
            index = self._index(images)
            files = sorted({os.path.abspath(index.find(image["file_name"])) for image in images})
        index.log_guesses(self.json_file)
        return files

    def labels(self, class_file: ClassFile, report: ErrorHandler) -> Labels:
        with without_collector(), fields_of(self.json_file):
            content = self._content()
            images = content["images"]
            check_unique("image id", (id_key(image["id"]) for image in images))
            check_unique("picture", (image["file_name"] for image in images))
            categories = [c | {"id": whole_number(c["id"])} for c in content["categories"]]
            check_unique("category id", (c["id"] for c in categories))
            objects = self._objects(content["annotations"], images, categories, report)
            used = {category for found in objects.values() for category, _, _ in found}
            parents = {c.get("supercategory") for c in categories if c["id"]}
            # Roboflow heads the list with the name of the project.
            table = class_file.table(
                c for c in categories if c["id"] or 0 in used or c.get("name") not in parents
            )
            index, items, sizes = self._index(images), [], {}
            for image in images:
                with handle_errors(report), fields_of(f"{self.json_file}: {image['file_name']}"):
                    picture = os.path.abspath(index.find(image["file_name"]))
                    size = sizes[image["id"]] = _size(image)
                    files = (self.title,) if size else (self.title, picture)
                    items.append(Item(picture, files, image["id"]))
        index.log_guesses(self.json_file)

        def decode(item: Item) -> Decoded:
            size = sizes[item.image_id] or picture_size(item.picture)
            with fields_of(f"{self.json_file}: {os.path.basename(item.picture)}"):
                check_size(item.picture, size[0] * size[1])
                own = objects.get(id_key(item.image_id), [])
                ids = rle.paint([areas for *_, areas in own], [crowd for _, crowd, _ in own], size)
            return drawn(ids, ((category, not crowd) for category, crowd, _ in own))

        return Labels("COCO instances", table, items, decode)

    def _content(self) -> Record:
        content = read_json(self.json_file)
        if not isinstance(content, dict):
            raise ValueError("not a COCO dataset: expected 'images' and 'annotations' in it")
        if not content["images"]:
            raise ValueError("it lists no images")
        return content

    def _index(self, images: list[Record]) -> FileIndex:
        folder = self.images or find_pictures(self.json_file, [i["file_name"] for i in images])
        return file_index(self.json_file, folder, pictures_below(folder))

    def _objects(
        self,
        annotations: list[Record],
        images: list[Record],
        categories: list[Record],
        report: ErrorHandler,
    ) -> dict[str, list[tuple[int, bool, list[Any]]]]:
        """Return the category id, crowd flag and `rle.areas_of` of each object, by its image."""
        names = {id_key(image["id"]): image["file_name"] for image in images}
        ids, objects = {c["id"] for c in categories}, defaultdict(list)
        boxes, orphans = [], []
        for number, annotation in enumerate(annotations):
            subject = f"annotation {annotation.get('id', number)}"
            try:
                image, category = annotation["image_id"], whole_number(annotation["category_id"])
                if category not in ids:
                    raise ValueError(f"it has the unlisted category {category}")
                crowd = flag(annotation.get("iscrowd") or 0, "iscrowd")
                areas = rle.areas_of(annotation.get("segmentation"))
            except (KeyError, ValueError, TypeError, OverflowError):
                with handle_errors(report), fields_of(f"{self.json_file}: {subject}"):
                    raise
                continue
            if (image := id_key(image)) not in names:
                orphans.append(subject)
            elif areas:
                objects[image].append((category, crowd, areas))
            else:
                boxes.append(f"{subject} of {names[image]}")
        if boxes and not objects:
            raise UserError(f"{self.json_file}: it has only boxes; export polygons or masks")
        warn_of(self.json_file, "annotations have no polygon or mask and are left out", boxes)
        warn_of(self.json_file, "annotations are of unlisted images and are left out", orphans)
        return objects


def _size(image: Record) -> Size | None:
    height, width = (whole_number(image.get(key) or 0) for key in ("height", "width"))
    return (height, width) if height > 0 and width > 0 else None
