"""Writes instance label images as Cellpose keeps them: x_masks.tif beside each picture."""

import logging
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
import tifffile

from ...data.formats import class_file
from ...data.formats.base import Record
from ...structures import Classes, PanopticLabel
from ...utils.errors import UserError
from ..inputs import Input, Item
from ..item_files import ItemFiles
from .base import ORIGIN, DatasetWriter

logger = logging.getLogger(__name__)


class LabelImageWriter(DatasetWriter):
    """Things are numbered from 1, and all other pixels are 0."""

    def __init__(self, folder: Path, classes: Classes, inputs: Sequence[Input]) -> None:
        super().__init__(folder, classes, inputs)
        if not classes.things:
            raise UserError("--format label-images: they hold things, and this model has none")

    def start(self) -> None:
        if len(names := self.classes.things.names) > 1:
            logger.warning("Label images hold things without their classes; --semantic gives those")
        else:
            self.write_yaml(class_file.NAME, {"things": names})

    def add(
        self, item: Item, label: PanopticLabel, segments: Sequence[Record], files: ItemFiles
    ) -> None:
        picture, classes = self.add_picture(item, self.folder, files), label.classes.tolist()
        things = [x["id"] for x in segments if self.classes[classes[x["id"] - 1]].isthing]
        numbers = np.zeros(len(label) + 1, np.uint16 if len(things) < 2**16 else np.uint32)
        numbers[things] = np.arange(1, len(things) + 1)
        pixels, encoded = numbers[label.ids.numpy()], BytesIO()
        tifffile.imwrite(encoded, pixels, compression="zlib", description=ORIGIN, metadata=None)
        with files.new(self.folder / f"{picture.stem}_masks.tif") as path:
            path.write_bytes(encoded.getvalue())

    def is_reserved(self, word: str) -> bool:
        return bool(word)
