"""What the readers of labelling tools' formats share: the class file and the conversion."""

import logging
import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...utils.errors import ErrorHandler, UserError, log_once, raise_error
from ...utils.files import digest
from .base import Dataset, Metadata, Record
from .cache import ConvertedDataset, Decoded, Frame
from .class_file import NOTHING, ClassFile, ClassTable


class Item(NamedTuple):
    picture: str  # a full path
    files: tuple[str, ...]  # all that its label depends on; messages name the first
    image_id: str | int | None = None  # by default, the picture's name without its suffix


@dataclass(frozen=True)
class Labels:
    """A set's labels, listed but not yet drawn."""

    format: str  # its name, for the user
    table: ClassTable
    items: list[Item]
    decode: Callable[[Item], Decoded]  # it is called from several threads
    assumptions: list[str] = field(default_factory=list)
    settings: str = ""  # what else the result of `decode` depends on


class ToolDataset(Dataset):
    """A labelled set as a labelling tool wrote it. Implement `pictures` and `labels`."""

    @property
    def labelled(self) -> bool:
        return True

    def __init__(self, title: str, folder: Path) -> None:
        """`title` tells the set from all others. Its class file is in `folder`, or above."""
        self.title, self.folder = title, folder

    @abstractmethod
    def labels(self, class_file: ClassFile, report: ErrorHandler) -> Labels:
        """List the labelled pictures, and work out the classes."""

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        if not self.labelled:
            return self.unlabelled_records(), {}
        class_file = ClassFile.of(self.folder)
        labels = self.labels(class_file, report)
        if not labels.items:
            raise UserError(f"{self.title}: no picture has a label that can be read")
        if not labels.table.classes:
            raise UserError(f"{self.title}: its labels have no class")
        conversion = _Conversion(self.title, labels)
        records, metadata = conversion.load(report)
        for record in records:
            item = conversion.items[record["image_id"]]
            name = os.path.splitext(item.picture.removeprefix(conversion.prefix))[0]
            record["image_id"] = name if item.image_id is None else item.image_id
            record["label_file_name"] = item.files[0]
        assumptions = [*labels.assumptions, *labels.table.assumptions]
        if NOTHING not in labels.table.categories and labels.table.classes.background is None:
            assumptions.append(
                "pixels without a label are not trained on. To learn them, add background to "
                f"`stuff:` in {class_file.path}"
            )
        own = {"label_format": labels.format, "assumptions": assumptions}
        return records, metadata | own | {"class_file": str(class_file.path)}


class _Conversion(ConvertedDataset):
    quick_png = True
    version = "1"  # change it when a reader changes its result

    def __init__(self, title: str, labels: Labels) -> None:
        root = os.path.commonpath({os.path.dirname(item.picture) for item in labels.items})
        super().__init__(Path(root), labels.table.classes)
        self.title, self.labels, self.prefix = title, labels, os.path.join(root, "")
        self.categories, self.void = labels.table.categories, labels.table.void
        self.version = digest([self.version, labels.settings, str(sorted(self.void))])
        # A name from a user's file never becomes part of a path that is written to.
        self.items = {digest([item.picture]): item for item in labels.items}

    def frames(self, report: ErrorHandler) -> list[Frame]:
        return [
            Frame(name, item.picture.removeprefix(self.prefix), item.files)
            for name, item in self.items.items()
        ]

    def decode(self, frame: Frame) -> Decoded:
        return self.labels.decode(self.items[frame.name])

    def cache_name(self, frames: list[Frame]) -> str:
        return f"labels-{digest([self.labels.format, self.title])}"


def drawn(ids: np.ndarray, objects: Iterable[tuple[int, bool]]) -> Decoded:
    """Decode a map in which 0 is undrawn, and k + 1 is the kth (category id, is single)."""
    return ids, [(NOTHING, False), *objects].__getitem__


def warn_of(subject: object, what: str, examples: Collection[str]) -> None:
    """Log one warning that counts `examples`, if there are any."""
    if examples:
        log_once(f"{subject}: {len(examples)} {what}, such as {min(examples)}", logging.WARNING)


def one_per_picture(items: Iterable[Item], report: ErrorHandler) -> Iterator[Item]:
    """Yield the items, and report each further label file of a picture."""
    first: dict[str, Item] = {}
    for item in items:
        if first.setdefault(item.picture, item) is item:
            yield item
        else:
            other = first[item.picture].files[0]
            report(UserError(f"{item.files[0]}: it labels {item.picture}, as {other} does"))
