"""Label formats. Importing this package registers the built-in ones."""

from . import image_folder  # noqa: F401
from .base import FORMATS, Dataset, Format, Record, panoptic_metadata, register_format
from .cache import ConvertedDataset, Frame
from .coco import dataset  # noqa: F401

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
