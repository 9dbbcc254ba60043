"""The interfaces of a dataset and of a label format, and the registry of formats."""

from abc import ABC, abstractmethod
from bisect import insort
from pathlib import Path
from typing import Any

from ...structures import Classes
from ...utils.errors import ErrorHandler, raise_error

Record = dict[str, Any]  # one image, as a Detectron2 dataset dict
Metadata = dict[str, Any]
LEFT_OUT = -1  # the class of a segment that is not trained on, such as one that the model lacks


class Dataset(ABC):
    """A set of pictures, with or without labels. Constructing one reads no picture or label."""

    # True for a public dataset that is known to annotate stuff, so that none of its labels has to
    # be read to find that out.
    known_to_annotate_stuff = False

    @property
    @abstractmethod
    def labelled(self) -> bool:
        """Whether the records have panoptic labels."""

    @abstractmethod
    def pictures(self) -> list[str]:
        """Return the paths of the pictures, without reading any label image."""

    @abstractmethod
    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        """Return Detectron2 dataset dicts, and metadata as `panoptic_metadata` makes it.

        A problem with one picture goes to `report`. If that returns, the picture is left out.
        """

    def unlabelled_records(self) -> list[Record]:
        return [{"file_name": file, "image_id": file} for file in self.pictures()]


class Format(ABC):
    """Recognises the datasets that are stored in one label format."""

    # Formats are tried from the lowest number up. The built-in ones have 10 or more.
    order = 0
    # If true, a folder that is named as a target is not tried in this format. It then gives all
    # its pictures, whether or not they have labels.
    labels_only = False

    @abstractmethod
    def find(self, path: Path) -> dict[str, Dataset]:
        """Return the datasets in a file or folder by split name, or {} for another format."""

    def splits(self, path: Path) -> dict[str, Dataset]:
        """Return the datasets that PATH@SPLIT can select."""
        return self.find(path)


FORMATS: list[Format] = []  # in the order in which they are tried


def register_format[F: type[Format]](format_class: F) -> F:
    """Class decorator that adds a format to `FORMATS`."""
    insort(FORMATS, format_class(), key=lambda entry: entry.order)
    return format_class


def panoptic_metadata(classes: Classes) -> Metadata:
    """Return Detectron2's metadata for records whose `category_id` is an index into `classes`."""
    fixed = {"evaluator_type": "coco_panoptic_seg", "ignore_label": 255, "label_divisor": 1000}
    return fixed | classes.to_metadata()
