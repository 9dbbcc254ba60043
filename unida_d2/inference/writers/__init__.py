"""Writes predictions as datasets that labelling tools, and our own readers, open."""

from .base import DatasetWriter
from .coco import CocoWriter
from .label_images import LabelImageWriter
from .labelme import LabelMeWriter
from .yolo import YoloWriter

# By the value of `predict --format`, which is also the name of the dataset's folder.
WRITERS: dict[str, type[DatasetWriter]] = {
    "coco": CocoWriter,
    "yolo": YoloWriter,
    "labelme": LabelMeWriter,
    "label-images": LabelImageWriter,
}

__all__ = ["WRITERS", "DatasetWriter"]
