"""Tells the formats of JSON label files apart."""

import re
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

from ...utils.errors import UserError
from ...utils.files import stamp
from .coco.annotations import read_json, without_collector

INSTANCES_NAME = re.compile(r"instances(_.*)?\.json|.*\.coco\.json", re.IGNORECASE)


class Kind(Enum):
    PANOPTIC = auto()
    INSTANCES = auto()
    IMAGE_LIST = auto()  # COCO's "images" without "annotations"
    LABELME = auto()
    OTHER = auto()
    UNREADABLE = auto()


def json_kind(path: Path) -> Kind:
    return _kind(path, stamp(str(path)))


@lru_cache(maxsize=256)
def _kind(path: Path, _stamp: str) -> Kind:
    try:
        with without_collector():
            content = read_json(path)
    except UserError:
        return Kind.UNREADABLE
    if not isinstance(content, dict):
        return Kind.OTHER
    if "shapes" in content:
        return Kind.LABELME
    annotations = content.get("annotations")
    if annotations is None:
        return Kind.IMAGE_LIST if "images" in content else Kind.OTHER
    if not isinstance(annotations, list):
        return Kind.OTHER
    keys = {key for entry in annotations[:100] if isinstance(entry, dict) for key in entry}
    if "segments_info" in keys:
        return Kind.PANOPTIC
    instances = keys & {"segmentation", "bbox"} or (not keys and "categories" in content)
    return Kind.INSTANCES if instances and "images" in content else Kind.OTHER
