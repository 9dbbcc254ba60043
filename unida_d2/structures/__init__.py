"""The types that all parts exchange: class tables, panoptic labels and network outputs."""

from .classes import Category, Classes
from .image_format import IMAGE_FORMATS, from_rgb, to_rgb
from .label import UNKNOWN, PanopticLabel
from .output import NetworkOutput
from .resize import Size, enlarge, look_up, resample

__all__ = [
    "IMAGE_FORMATS",
    "UNKNOWN",
    "Category",
    "Classes",
    "NetworkOutput",
    "PanopticLabel",
    "Size",
    "enlarge",
    "from_rgb",
    "look_up",
    "resample",
    "to_rgb",
]
