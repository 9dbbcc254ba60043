"""Decoders for the label files of the public datasets. See `Decoded` for their result."""

import logging
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageDraw

from ...utils.errors import UserError, as_user_error
from ..formats.cache import Decoded
from ..formats.coco.annotations import fields_of, read_json
from ..io.id_maps import colour_ids, read_values
from ..io.images import DAMAGE, MAX_PIXELS, open_picture
from .classes import IDD

logger = logging.getLogger(__name__)

Reader = Callable[..., Decoded]  # takes the picture's path, then those of its label files

_SHIFT = 16  # where a value is class << _SHIFT | instance
_VIPER_CAR = 24
_IDD_VOID = frozenset(
    [
        "parking",
        "drivable fallback",
        "rail track",
        "non-drivable fallback",
        "animal",
        "autorickshaw",
        "caravan",
        "trailer",
        "vehicle fallback",
        "curb",
        "guard rail",
        "billboard",
        "polegroup",
        "obs-str-bar-fallback",
        "bridge",
        "tunnel",
        "fallback background",
        "unlabeled",
        "ego vehicle",
        "rectification border",
        "out of roi",
        "license plate",
    ]
)


def _numbered_from_one(value: int) -> tuple[int, bool]:
    return value >> _SHIFT, value % (1 << _SHIFT) > 0


def cityscapes(picture: str, label: str) -> Decoded:
    return read_values(label), lambda v: (v // 1000, True) if v >= 1000 else (v, False)


def kitti(picture: str, label: str) -> Decoded:
    values = read_values(label)
    if values.itemsize < 2:
        raise UserError(f"{label}: expected 16 bits a pixel, as in the download")
    return values, lambda v: (v // 256, v % 256 > 0)


def class_ids(picture: str, label: str) -> Decoded:
    return read_values(label), lambda v: (v, False)


def gta5(picture: str, label: str) -> Decoded:
    """Read class ids, resized to the picture: sixty GTA5 labels have another size."""
    values, meaning = class_ids(picture, label)
    with open_picture(picture) as opened:
        size = opened.size
    if size != values.shape[::-1]:
        logger.info("%s: resized to its picture's %dx%d", label, *size)
        values = np.asarray(Image.fromarray(values).resize(size, Image.Resampling.NEAREST))
    return values, meaning


def synthia(picture: str, label: str) -> Decoded:
    """Read a 16-bit colour label with OpenCV, since Pillow keeps only its upper 8 bits."""
    open_picture(label).close()
    bgr = cv2.imdecode(np.fromfile(label, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgr is None:
        raise UserError(f"{label}: damaged or cut short")
    if bgr.dtype != np.uint16 or bgr.ndim != 3:
        raise UserError(f"{label}: expected three 16-bit channels, as in the download's GT/LABELS")
    values = (bgr[..., 2].astype(np.uint32) << _SHIFT) + bgr[..., 1]
    return values, lambda v: (v >> _SHIFT, True)


def viper(picture: str, class_file: str, instance_file: str) -> Decoded:
    classes = read_values(class_file).astype(np.uint32)
    with open_picture(instance_file) as opened, as_user_error(instance_file, *DAMAGE):
        colours = colour_ids(opened)  # the class is in R, and the instance in G and B
    if colours.shape != classes.shape:
        raise UserError(f"{instance_file}: its size is not that of {class_file}")
    values = classes << _SHIFT | colours >> 8
    bonnet = values[-1, values.shape[1] // 2]
    if bonnet >> _SHIFT == _VIPER_CAR:  # the camera's own car
        values[values == bonnet] = 0
    return values, _numbered_from_one


def idd(picture: str, label: str) -> Decoded:
    """Draw the polygons in the file's order, so that later ones cover earlier ones."""
    content, ids = read_json(label), {c.name: c.id for c in IDD.classes}
    ids |= dict.fromkeys(_IDD_VOID, 0)
    with fields_of(label):
        size = int(content["imgWidth"]), int(content["imgHeight"])
        if not 0 < size[0] * size[1] <= MAX_PIXELS:
            raise ValueError(f"{size[0]}x{size[1]} is not the size of a picture")
        canvas = Image.new("I", size)
        draw = ImageDraw.Draw(canvas)
        for number, shape in enumerate(content["objects"], 1):
            name = shape["label"]
            if shape.get("deleted") or len(shape["polygon"]) < 3:
                continue
            if name not in ids:
                name, number = name.removesuffix("group"), 0
            if name in ids:
                draw.polygon([(x, y) for x, y in shape["polygon"]], ids[name] << _SHIFT | number)
            else:
                logger.warning("%s: the unknown class %r is not painted", label, shape["label"])
    return np.asarray(canvas), _numbered_from_one
