"""Label formats. Importing this package registers the built-in ones."""

from . import image_folder, labelme  # noqa: F401
from .base import FORMATS, Dataset, Format, Record, panoptic_metadata, register_format
from .cache import ConvertedDataset, Frame
from .coco import dataset as _panoptic  # noqa: F401
from .coco import discovery  # noqa: F401
from .masks import dataset as _masks  # noqa: F401
from .yolo import dataset as _yolo  # noqa: F401

__all__ = [
    "FORMATS",
    "ConvertedDataset",
    "Dataset",
    "Format",
    "Frame",
    "Record",
    "panoptic_metadata",
    "register_format",
]
