"""Decodes masks whose values are objects of one class, and folders with one mask per object."""

from collections.abc import Container

import numpy as np

from ....utils.errors import UserError
from ...io.decoding import picture_size
from ..cache import Decoded
from ..class_file import NOTHING, VOID, ClassFile, ClassTable, class_key
from ..tool_dataset import Item
from .pixels import pieces, read_mask

DEFAULT_NAME, _ID = "object", 1


def object_table(class_file: ClassFile) -> tuple[ClassTable, list[str]]:
    """Return the table of the one class, and what was assumed."""
    names = [name for name in class_file.names.values() if class_key(name) != "background"]
    names = names or class_file.things or []
    if len(names) > 1:
        raise UserError(f"{class_file.path}: masks of instances have one class, not {len(names)}")
    table = class_file.table([{"id": _ID, "name": (*names, DEFAULT_NAME)[0], "isthing": True}])
    said = f"the class is called {DEFAULT_NAME}. A name goes under `names:` in {class_file.path}"
    return table, [said] * (not names)


def _meaning(value: int) -> tuple[int, bool]:
    return _ID if value > 0 else VOID if value else NOTHING, True


def decode_label_image(item: Item, binary: Container[str]) -> Decoded:
    """In the `binary` masks, each connected piece is an object."""
    values = read_mask(item.files[0]).values
    if item.files[0] in binary:
        values = np.where(values < 0, -1, pieces(values > 0)[1])
    return values, _meaning


def decode_object_masks(item: Item) -> Decoded:
    """Each mask is one object. Smaller ones lie on top."""
    size, objects = picture_size(item.picture), []
    for file in item.files[:-1]:  # the last is the picture
        values = read_mask(file).values
        if values.shape != size:
            raise UserError(f"{file}: its size is not that of {item.picture}")
        places = np.flatnonzero(values > 0)
        marks = values.take(places)
        if len(marks) and marks.min() != marks.max():
            raise UserError(f"{file}: expected 0 and one other value, as the mask of one object")
        objects.append(places)
    ids = np.zeros(size, np.int32)
    for number, places in enumerate(sorted(objects, key=len, reverse=True), 1):
        ids.put(places, number)
    return ids, _meaning
